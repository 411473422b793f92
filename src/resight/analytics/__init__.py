"""Visits, dwell times, occupancy and routes of linked people."""
