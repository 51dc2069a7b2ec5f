"""What search keeps. It is derived from files, and can be dropped at any time."""

from sqlmodel import Field, SQLModel


class EmbeddingRow(SQLModel, table=True):
    """The vector of one passage. Making it again would cost time and money."""

    __tablename__ = "embedding"

    workspace_id: str = Field(primary_key=True)
    digest: bytes = Field(primary_key=True)
    """The SHA-256 of the model's name, the vector's size and the passage's text."""
    vector: bytes
