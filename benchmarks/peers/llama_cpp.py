"""llama.cpp at Q8_0: its model file, and a greedy loop straight over its C interface."""

import json
import time
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding

from orchestra_engine.local.architecture import Architecture
from orchestra_engine.local.chat import Chat
from orchestra_engine.local.checkpoint import Checkpoint, read_json
from orchestra_engine.settings import read_settings

BATCH = 512
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def gguf_path(model_id: str) -> Path:
    """A Q8_0 file, written on first use. Granite's multipliers are folded in, as ours are."""
    path = read_settings().cache_dir / "peers" / f"{model_id.replace('/', '--')}-Q8_0.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _convert(model_id, path.with_suffix(".partial"))
        path.with_suffix(".partial").replace(path)
    return path


def _convert(model_id: str, path: Path) -> None:
    a = Architecture.from_config(read_json(model_id, "config.json"))
    checkpoint, writer = Checkpoint(model_id, a), gguf.GGUFWriter(path, "llama")
    writer.add_block_count(a.layers)
    writer.add_context_length(a.window)
    writer.add_embedding_length(a.hidden)
    writer.add_feed_forward_length(a.inner)
    writer.add_head_count(a.heads)
    writer.add_head_count_kv(a.kv_heads)
    writer.add_layer_norm_rms_eps(a.eps)
    writer.add_rope_freq_base(float(a.rope["rope_theta"]))
    writer.add_rope_dimension_count(a.head_dim)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    _add_tokenizer(writer, Chat(model_id))

    def add(name: str, matrix: np.ndarray) -> None:
        quantised = gguf.quantize(matrix.astype(np.float32), Q8_0)
        writer.add_tensor(f"{name}.weight", quantised, raw_dtype=Q8_0)

    def paired(rows: np.ndarray) -> np.ndarray:  # llama.cpp rotates neighbours, not halves
        return rows.reshape(-1, 2, a.head_dim // 2, a.hidden).swapaxes(1, 2).reshape(rows.shape)

    add("token_embd", checkpoint.embedding())
    writer.add_tensor("output_norm.weight", checkpoint.final_gain())
    for index in range(a.layers):
        layer, gains = checkpoint.layer(index), checkpoint.gains(index)
        cuts = np.array([a.heads, a.heads + a.kv_heads]) * a.head_dim
        queries, keys, values = np.split(layer.qkv.weight, cuts)
        gate, up = np.split(layer.gate_up.weight, 2)
        matrices = {"attn_q": paired(queries), "attn_k": paired(keys), "attn_v": values}
        matrices |= {"attn_output": layer.output.weight, "ffn_down": layer.down.weight}
        for name, matrix in (matrices | {"ffn_gate": gate, "ffn_up": up}).items():
            add(f"blk.{index}.{name}", matrix)
        writer.add_tensor(f"blk.{index}.attn_norm.weight", gains[0])
        writer.add_tensor(f"blk.{index}.ffn_norm.weight", gains[1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, chat: Chat) -> None:
    tokenizer, kinds = chat.tokenizer, gguf.TokenType
    ids, special = range(tokenizer.get_vocab_size()), tokenizer.get_added_tokens_decoder()
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm" if tokenizer.token_to_id("<|im_start|>") else "dbrx")
    writer.add_token_list([tokenizer.id_to_token(token) for token in ids])
    writer.add_token_types([kinds.CONTROL if token in special else kinds.NORMAL for token in ids])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.token_to_id("<|im_start|>") or min(chat.stop_tokens))
    writer.add_eos_token_id(min(chat.stop_tokens))
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat.source)


@llama_cpp.llama_log_callback
def _silence(level, text, data):
    pass


class LlamaCpp:
    """The Python wrapper's sampler and its copies of the logits are left out, as they slow it."""

    def __init__(
        self, model_id: str, threads: int, *, flash: bool, sequences: int = 1, window: int = 1280
    ) -> None:
        llama_cpp.llama_log_set(_silence, None)
        llama_cpp.llama_backend_init()
        path, defaults = bytes(gguf_path(model_id)), llama_cpp.llama_model_default_params()
        self._model = llama_cpp.llama_model_load_from_file(path, defaults)
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_seq_max = window * sequences, sequences
        settings.n_threads = settings.n_threads_batch = threads
        settings.n_batch, settings.flash_attn_type = BATCH, int(flash)
        self._context = llama_cpp.llama_init_from_model(self._model, settings)
        self._memory = llama_cpp.llama_get_memory(self._context)
        self._batch = llama_cpp.llama_batch_init(BATCH, 0, 1)
        self._vocabulary = llama_cpp.llama_model_get_vocab(self._model)
        self._width = llama_cpp.llama_vocab_n_tokens(self._vocabulary)
        self._held: list[list[int]] = [[] for _ in range(sequences)]

    def close(self) -> None:
        llama_cpp.llama_batch_free(self._batch)
        llama_cpp.llama_free(self._context)
        llama_cpp.llama_model_free(self._model)

    def forget(self) -> None:
        for sequence in range(len(self._held)):
            self._keep(sequence, 0)

    def prefill(self, prompt: list[int], sequence: int = 0) -> int:
        """Returns the first token. It reuses what the sequence holds, as their server does."""
        pairs = zip(self._held[sequence], prompt[:-1], strict=False)
        self._keep(sequence, sum(np.cumprod([a == b for a, b in pairs], dtype=int)))
        for start in range(len(self._held[sequence]), len(prompt), BATCH):
            logits = self.run({sequence: prompt[start : start + BATCH]}, every=False)
        return int(logits[-1].argmax())

    def generate(self, prompt: list[int], limit: int, draft: int = 0) -> tuple[int, int, float]:
        """Tokens, passes and seconds after the first token. `draft` turns on prompt lookup."""
        text, passes = [*prompt, self.prefill(prompt)], 0
        lookup, began = LlamaPromptLookupDecoding(3, draft), time.perf_counter()
        while (room := len(prompt) + limit - len(text)) > 0 and not self._ends(text[-1]):
            guesses = lookup(np.array(text, np.intc)).tolist()[: room - 1] if draft else []
            picks = self.run({0: [text[-1], *guesses]}).argmax(axis=1).tolist()
            passes += 1
            for pick, guess in zip(picks, [*guesses, None], strict=True):
                text.append(pick)
                if pick != guess or self._ends(pick):
                    break
            self._keep(0, len(text) - 1)
        tokens = len(text) - len(prompt) - 1 - self._ends(text[-1])
        return tokens, passes, time.perf_counter() - began

    def generate_together(self, prompts: list[list[int]], limit: int) -> int:
        """Returns how many tokens were written in all."""
        newest = {index: self.prefill(prompt, index) for index, prompt in enumerate(prompts)}
        written = 0
        for step in range(1, limit + 1):
            rows = {index: [token] for index, token in newest.items() if not self._ends(token)}
            written += len(rows)
            if not rows or step == limit:
                break
            newest = dict(zip(rows, self.run(rows).argmax(axis=1).tolist(), strict=True))
        return written

    def run(self, rows: dict[int, list[int]], every: bool = True) -> np.ndarray:
        """The logits of every token, or of each sequence's last; valid until the next call."""
        batch, count, outputs = self._batch, 0, 0
        for sequence, tokens in rows.items():
            for index, token in enumerate(tokens):
                batch.token[count], batch.pos[count] = token, len(self._held[sequence]) + index
                batch.n_seq_id[count], batch.seq_id[count][0] = 1, sequence
                batch.logits[count] = wanted = every or index == len(tokens) - 1
                count, outputs = count + 1, outputs + wanted
            self._held[sequence] += tokens
        batch.n_tokens = count
        if status := llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        logits = llama_cpp.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (outputs, self._width))

    def _keep(self, sequence: int, length: int) -> None:
        if length < len(self._held[sequence]):
            llama_cpp.llama_memory_seq_rm(self._memory, sequence, int(length), -1)
            del self._held[sequence][length:]

    def _ends(self, token: int) -> bool:
        return llama_cpp.llama_vocab_is_eog(self._vocabulary, token)
