"""Argument checks, column types, printed reports, threads and type aliases."""
