"""The router as a LangChain chat model and LangChain tools."""
