"""Looks for slow corners: times random calls beside the floor and the fastest peer."""
