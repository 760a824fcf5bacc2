"""Shapes, windows and memory orders. Nothing here touches an array."""
