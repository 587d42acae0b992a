"""Converting Humdrum kern to annotated MEI.

A kern file is a table. Each line is a *record* of simultaneous tab-separated *tokens*, and each
column is a *spine*. A record is an interpretation ("*"), a bar line ("="), a comment ("!") or data.

    tokens   the notes, durations and syllables in single tokens
    spines   the state of each spine, through splits, joins and alternative readings
    records  reducing a file to what affects its sound, with the time of each record
    convert  running verovio, and annotating its MEI from the records
"""
