"""Count-based sequence models: the microcode store, PPM and the sparse ensemble.

The terms follow Han, Kim and Zhang, "Sequential Music Learning for Recall with Sparse Ensemble
Coding":

    history    the tokens that precede a position (σ_hist in the paper)
    successor  a token that has followed a history (σ_pred)
    microcode  a history and one successor (σ), or "code" for short
    order      of a microcode, its length l(σ), successor included; of a PPM context, the length
               of the history alone. A microcode of order 3 has a context of order 2.

The modules, in reading order:

    store, counting          successor counts by history, and filling a store with n-grams
    ppm_smoothing            PPM's escape methods and interpolation formula
    ppm_kernels, ppm         PPM's prediction loop, and its Python interface
    voting                   the sparse ensemble's prediction (equation 3 of the paper)
    rules, corrections       how one song changes its weights, and which codes it proposes
    ensemble, learning       the ensemble's Python interface, and its training loops
    playback, song_index     replaying songs from an ensemble, and the memory file
    baselines                the n-gram (equation 1) and PPM-C results to compare with
    alignment                matching a sung fragment to melodies
    short_term               counts within the current piece, which are mixed with the network
"""
