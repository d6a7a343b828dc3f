"""Runs a bundle on a robot's log, and compares its outputs with those that the robot logged. No torch."""
