"""The names of General MIDI's instruments, indexed by program number from 0."""

import re

# Each string lists the eight programs of one family.
_FAMILIES = (
    "piano, bright piano, electric grand, honky-tonk, electric piano 1, electric piano 2, "
    "harpsichord, clavinet",
    "celesta, glockenspiel, music box, vibraphone, marimba, xylophone, tubular bells, dulcimer",
    "drawbar organ, percussive organ, rock organ, church organ, reed organ, accordion, "
    "harmonica, bandoneon",
    "nylon guitar, steel guitar, jazz guitar, clean guitar, muted guitar, overdriven guitar, "
    "distorted guitar, guitar harmonics",
    "acoustic bass, fingered bass, picked bass, fretless bass, slap bass 1, slap bass 2, "
    "synth bass 1, synth bass 2",
    "violin, viola, cello, double bass, tremolo strings, pizzicato strings, harp, timpani",
    "strings 1, strings 2, synth strings 1, synth strings 2, choir, voice, synth voice, "
    "orchestra hit",
    "trumpet, trombone, tuba, muted trumpet, horn, brass, synth brass 1, synth brass 2",
    "soprano sax, alto sax, tenor sax, baritone sax, oboe, cor anglais, bassoon, clarinet",
    "piccolo, flute, recorder, pan flute, bottle, shakuhachi, whistle, ocarina",
    "square lead, sawtooth lead, calliope lead, chiff lead, charang lead, voice lead, "
    "fifths lead, bass and lead",
    "new age pad, warm pad, polysynth pad, choir pad, bowed pad, metallic pad, halo pad, sweep pad",
    "rain, soundtrack, crystal, atmosphere, brightness, goblins, echoes, sci-fi",
    "sitar, banjo, shamisen, koto, kalimba, bagpipe, fiddle, shanai",
    "tinkle bell, agogo, steel drums, woodblock, taiko, melodic tom, synth drum, reverse cymbal",
    "fret noise, breath noise, seashore, bird, telephone, helicopter, applause, gunshot",
)
INSTRUMENT_NAMES = tuple(name for family in _FAMILIES for name in family.split(", "))


def find_program_by_name(name: str) -> int | None:
    """Return the program of the longest instrument name that occurs in `name` as whole words.

    Case and punctuation in `name` are ignored, so "Acoustic_Grand_Piano" gives the piano and
    "strings.violin" the violin. The result is None if no instrument name occurs.
    """
    words = re.findall("[a-z]+", name.lower())
    padded_text = f" {' '.join(words)} "
    matches = [instrument for instrument in INSTRUMENT_NAMES if f" {instrument} " in padded_text]
    return INSTRUMENT_NAMES.index(max(matches, key=len)) if matches else None
