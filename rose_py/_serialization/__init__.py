"""Saving and loading: the JSON format, atomic writes, and the upgrade of old pickles."""
