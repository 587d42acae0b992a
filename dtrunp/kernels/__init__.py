"""Compiled numerical loops. They see only arrays, and trust their callers to check shapes."""
