"""Structured logging, one event per line on stderr. Never pass a drawing or a token as a field."""

import json
import logging
from datetime import UTC, datetime

_logger = logging.getLogger("strokewise")


def configure_logging(log_format: str) -> None:
    """Sends all log records and warnings to stderr. `log_format` is "json" or "text"."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)


def info(event: str, **fields: object) -> None:
    """Logs `event` with `fields` at the INFO level."""
    _logger.info(event, extra={"fields": fields})


def warning(event: str, **fields: object) -> None:
    """Logs `event` with `fields` at the WARNING level."""
    _logger.warning(event, extra={"fields": fields})


def exception(event: str, **fields: object) -> None:
    """Logs an unexpected error, with the traceback of the exception that is being handled."""
    _logger.exception(event, extra={"fields": fields})


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "fields", {}).items()
        return " ".join([record.message, *(f"{k}={json.dumps(v, default=str)}" for k, v in fields)])


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)
