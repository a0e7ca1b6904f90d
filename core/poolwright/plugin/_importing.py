"""Keeps threads from importing at the same time."""

import threading

import_lock = threading.RLock()
"""Hold it for a library's import inside a function.

Two threads that enter a package such as `requests` by different modules can each find it half loaded.
"""
