"""Settings of attachments, tools and models."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Provider = Literal["openai", "anthropic", "google"]


class ModelSettings(BaseModel):
    """One entry of `models`. The default limits lie inside those of all three providers."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    provider: Provider = Field(default="openai", description="The wire format that its server speaks.")
    model: str = Field(default="", description="The provider's name for it, if that differs.")
    base_url: str | None = Field(default=None, description="Its server, if not the provider's own.")
    api_key_variable: str | None = Field(
        default=None, description="The server's variable that holds the key. Empty if it needs no key."
    )
    images: bool = Field(default=False, description="Whether it sees images.")
    pdfs: bool = Field(default=False, description="Whether it reads PDFs.")
    max_inline_bytes: int = Field(default=5 * 2**20, gt=0, description="One file's size in base64.")
    max_image_side: int = Field(default=2000, gt=0, description="An image's width and height, in pixels.")
    max_images: int = Field(default=20, gt=0, description="Images in a request, history included.")
    max_pdf_pages: int = Field(default=100, gt=0, description="PDF pages in a request, history included.")
    max_request_bytes: int = Field(default=20_000_000, gt=0, description="A request, history included.")
    context_tokens: int = Field(default=128_000, ge=4000, description="Its context window.")
    max_output_tokens: int = Field(default=8192, gt=0, description="The length of one response.")


class RunnerSettings(BaseModel):
    max_attachments: int = Field(default=100, gt=0, description="Attachments in one delivery or turn.")
    max_attachment_bytes: int = Field(default=2**30, gt=0, description="The size of one attachment.")
    models: dict[str, ModelSettings] = Field(
        default={}, description="Models by name, each with its server, abilities and limits."
    )
    default_model: str = Field(default="", description="The model of a conversation that names none.")
    conversation_retention_seconds: float = Field(
        default=30 * 86400, gt=0, description="How long an unused conversation is kept."
    )
    tool_result_characters: int = Field(
        default=20_000, ge=1000, le=200_000, description="How much of a tool's output a model gets at once."
    )
    tool_output_mb: int = Field(default=8, gt=0, description="How much of it is kept for read_tool_output.")
    tool_command_seconds: float = Field(
        default=600, gt=0, description="The timeout of an execute_command that sets none."
    )
    script_seconds: float = Field(default=10, gt=0, description="How long a run_script may compute.")
    script_memory_mb: int = Field(default=128, gt=0, description="The heap of a run_script.")
    script_calls: int = Field(default=2000, gt=0, description="How many tools a run_script may call.")
