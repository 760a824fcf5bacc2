"""Describes any library's array as memory at an address."""
