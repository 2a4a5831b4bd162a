"""What a change of the YAML would do, told before it is applied. Nothing here changes a table or asks a source."""
