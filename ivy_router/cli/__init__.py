"""The command-line interface.

Command modules import the rest of the package inside their functions, so that `COMMAND --help` and the commands that
need no model do not load pydantic, numpy or LangGraph.
"""
