"""Reading MEI, native or converted from kern, into a `WrittenScore`.

elements        shared definitions, including our non-standard attributes
normalise       rewriting native MEI in the subset that the other modules read
copies          filling in elements that refer to another for their content
document        movements, parts and expansion lists
definitions     staff, key and time signature definitions
measures        the measures of one part, in written order
layers          the events of one voice in one measure
pitches         notes' pitches, accidentals and tablature
control_events  tempos, dynamics, directions, octave lines and ties
"""
