"""The trusted core. The privacy claim rests on these files and on the row limit in sources."""
