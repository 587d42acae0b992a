"""Reading notated scores: MusicXML, Humdrum kern and MEI.

Each format is read into a `WrittenScore`, which is then played as a performer would play it.
verovio converts kern to MEI and upgrades older MEI. Its expansion and timemap are not used, because
they ignore most repeat signs, copies and key signatures; nor is its MusicXML importer, which
misplaces voices and takes quadratic time.

    xml_files   parsing plain and compressed XML
    musicxml/   MusicXML to a `WrittenScore`
    kern/       kern to annotated MEI
    mei/        MEI to a `WrittenScore`
    values      note values, pitches and numbers, as all formats write them
    written     `WrittenScore`: staves, measures and notes in written order
    measures    merging parts; numbering and splitting measures
    shorthand   grace notes, tremolos, and signs that repeat a beat or a measure
    jumps       da capo, dal segno, coda and fine: their words and their targets
    repeats     the order in which measures are played
    bars        bar line times and metres
    playback    the sounding notes and syllables, with ties joined
    read        bytes to a `Piece`

All times and durations are in quarter notes. A *measure* is an element of the score; a *bar* is
the time that it occupies in the `Piece`.
"""
