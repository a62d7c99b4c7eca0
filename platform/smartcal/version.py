"""The release, which the packaging reads and every file and export records."""

VERSION = "0.3.0"
