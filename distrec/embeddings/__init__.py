"""The large tables: whole in one process, or sharded across workers by TorchRec."""
