"""Joins a front end to the shared tail that turns PTX into SASS."""
