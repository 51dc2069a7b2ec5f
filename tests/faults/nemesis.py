"""Breaks things, each for a short while."""

import contextlib
import itertools
import signal
import time


class Nemesis:
    def __init__(self, random, servers, postgres, store, provider_call):
        self._random = random
        self._servers = servers
        self._postgres = postgres
        self._store = store
        self._provider_call = provider_call

    def faults(self):
        """Every kind in turn, in a new order each time round, so that a short run meets them all."""
        kinds = [
            self.kill_replica,
            self.freeze_replica,
            self.kill_guest,
            self.restart_database,
            self.fail_store,
            self.hang_store,
            self.lose_store_replies,
            self.cut_store_requests,
        ]
        while True:
            yield from self._random.sample(kinds, len(kinds))

    def strike(self, count, record):
        """Up to two faults of different kinds overlap."""
        faults = self.faults()
        while len(record) < count:
            with contextlib.ExitStack() as healing:
                together = itertools.islice(faults, min(self._random.choice((1, 2)), count - len(record)))
                # Replicas are healed last: one cannot start while the database or the store is down.
                for fault in sorted(
                    dict.fromkeys(together), key=lambda fault: "replica" not in fault.__name__
                ):
                    record.append(fault.__name__)
                    healing.enter_context(fault())
                time.sleep(self._random.uniform(0.3, 3))
            time.sleep(self._random.uniform(0.5, 2))

    @contextlib.contextmanager
    def kill_replica(self):
        server = self._random.choice(self._servers)
        server.kill()
        yield
        server.start()

    @contextlib.contextmanager
    def freeze_replica(self):
        process = self._random.choice(self._servers).process
        process.send_signal(signal.SIGSTOP)
        yield
        process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def kill_guest(self):
        choice = self._random.random()  # drawn either way, so that the seed fixes the faults that follow
        if machines := sorted(self._provider_call(lambda provider: provider.list())):
            self._provider_call(lambda provider: provider.stop(machines[int(choice * len(machines))]))
        yield

    @contextlib.contextmanager
    def restart_database(self):
        self._postgres.crash()
        yield
        self._postgres.start()

    def fail_store(self):
        return self._store_mode("fail")

    def hang_store(self):
        return self._store_mode("hang")

    def lose_store_replies(self):
        return self._store_mode("lose_replies")

    def cut_store_requests(self):
        return self._store_mode("lose_bodies")

    @contextlib.contextmanager
    def _store_mode(self, mode):
        self._store.mode = mode
        yield
        self._store.mode = "pass"
