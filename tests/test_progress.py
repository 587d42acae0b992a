from dtrunp.progress import IgnoredFilesNotice, NoticeLog, Progress


class RecordingProgress(Progress):
    def __init__(self):
        self.messages = []

    def notice(self, message):
        self.messages.append(message)


def test_log_records_and_forwards_notices_without_repeats():
    progress = RecordingProgress()
    log = NoticeLog(progress)
    for message in ["first", "second", "first"]:
        log(message)
    assert log.notices == progress.messages == ["first", "second"]


def test_exclude_type_filters_by_type_and_not_by_text():
    log = NoticeLog()
    filtered_log = log.exclude_type(IgnoredFilesNotice)
    filtered_log(IgnoredFilesNotice("ignored 1 file"))
    filtered_log("ignored 2 files")
    assert log.notices == ["ignored 2 files"]
