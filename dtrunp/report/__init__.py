"""Writing results to files: MIDI, audio, plots and tables.

matplotlib and SciPy are slow to import, so `plots` and `scipy.io` are imported only on use.
"""
