"""Reading MusicXML into a `WrittenScore`.

document    the part list, and the merging of parts
part        the measures of one part
notes       the properties of one <note>
directions  tempos, dynamics, bar lines and navigation signs
"""
