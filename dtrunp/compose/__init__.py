"""Music generation: continuation (`generate`), accompaniment (`harmonize`) and infilling (`fill`).

Each of the three builds a `GenerationRequest` (request.py), samples scores for it
(candidate_search.py), and renders each score as a `Take` (samples.py): one generated result.
"""
