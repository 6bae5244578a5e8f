"""The wording that the command line, the live view and the web desk share.

`phrases` has the small pieces, such as times and cells, and `tables` prints them. `sentences` turns
events into lines that people can read, and `timelines` fetches a page of those. `blocks` has
whatever needs Rich, which is slow to load. What agents read too is in `mosaic_client.rendering`.
Text from the record is made inert on its way through, so it cannot drive a terminal.
"""
