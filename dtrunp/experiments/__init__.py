"""The papers' experiments, and this project's own.

Each name in `reproduce.EXPERIMENTS` is a module here, with a function
`run_experiment(context: ExperimentContext) -> Reproduction`.
"""
