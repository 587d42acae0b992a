"""Incremental decoding and token sampling, on the CPU.

Other packages use these modules:

    network_predictor   `NetworkPredictor`, which scores notes and creates sessions
    session             `DecodingSession`: `prefill`, `predict`, `observe` and `fork`, for Python
    session_kernels     the same operations for kernels, on a session's opaque `kernel_state`
    sampler             `TokenSampler`, which generates tokens in a session
    constraints         `SamplingConstraints`, which restrict it
    categorical         sampling from one distribution, in a kernel

The others are private to this package: `incremental`, `incremental_state` and `packed_weights` are
the network's forward pass and its state, `note_distributions` converts token distributions to note
distributions, and `truncation` applies temperature and top-p.
"""
