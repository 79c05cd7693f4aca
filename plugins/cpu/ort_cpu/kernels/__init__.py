"""Kernel generators. Each is a frozen description whose `emit` reads as its loop nest."""
