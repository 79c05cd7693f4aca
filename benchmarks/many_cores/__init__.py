"""A model of how the cpu provider's steps would run on more cores than this machine has."""
