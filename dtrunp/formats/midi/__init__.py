"""Reading, writing and editing Standard MIDI Files (SMF).

    events            the event record, and the constants of the MIDI specification
    smf               bytes to events, and events to bytes
    contents          events to notes and metadata, in ticks
    pairing           matching note-ons with note-offs
    channels          which channels are drums or belong to an MPE zone
    drum_status       replaying the messages that make a channel drums, for `channels`
    keyswitches       detecting notes that only control a sampler
    lyrics            distinguishing lyrics from chord symbols
    read              bytes to a `Piece`
    write             a `Piece` to bytes
    splice            adding notes to a file while preserving its other events
    repair            rescaling events and removing malformed ones, for `splice`
    channel_state     a channel's program and controllers, and the events that set them
    port_history      those states over time, and the state that prevails at the end of a clip
    part_setup        giving generated notes the prevailing state
    new_tracks        finding a free channel for a new part
    concatenate       joining clips, with all their events

A tick in this package is the file's own time unit (see `SmfDecoder.division`), not a tick of the
quantisation grid. A `channel` counts from 1, as in `Piece`; a `channel_index` counts from 0, as
in a status byte.
"""
