"""Speech recognisers' encoders, and voices."""

from bench.onnx_rows import zoo_row

ROWS = [
    zoo_row("whisper-encoder", "whisper-encoder", "30s", target=1.4),
    zoo_row("wav2vec2", "wav2vec2", "5s", target=1.4),
    zoo_row("piper", "piper", "sentence", target=2.0),
    zoo_row("kokoro", "kokoro-cut", "word", target=1.0),
]
