"""Fits a conversation into a token budget, in five stages that `pipeline` runs in order.

| Stage | Gives | Change it to |
|---|---|---|
| `read` | Steps, divided into parts and lines | cut text at other places |
| `ledger` | The state of the work | record another kind of fact |
| `score` | What each line and name is worth | prefer other lines |
| `select` | What stays, within the budget | pin something, or share the room otherwise |
| `render` | The messages to send | word a marker otherwise |

`header` is the ledger's stored form, which `render` writes and `read` reads back.
"""
