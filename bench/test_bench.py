import re
import unittest
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from .inputs import GENERATORS, generate
from .jobs import OUTPUT, WORKLOADS, BenchError, Job, answer, prepare
from .queries import QUERIES
from .report import markdown
from .results import Results


def generated(name, scale):
    with TemporaryDirectory() as root:
        return (Path(root) / generate(Path(root), name, scale)).read_text()


class Inputs(unittest.TestCase):
    def test_the_same_scale_gives_the_same_bytes(self):
        for name in GENERATORS:
            self.assertTrue(generated(name, 0.001) == generated(name, 0.001), name)

    def test_files_have_their_stated_shape_and_size(self):
        number, decimal = r"(0|[1-9]\d*)", r"-?(0|[1-9]\d*)\.\d{4}"
        for name, header, pattern, count in [
            ("lines.txt", 0, r"\w{99}", 2000),
            ("edges.txt", 0, f"{number} {number}", 5000),
            ("points.txt", 0, f"{decimal}( {decimal}){{7}}", 2000),
            ("orders.csv", 1, f"{number},{number},{number}", 5000),
            ("customers.csv", 1, rf"{number},region-\d\d", 500),
        ]:
            lines = generated(name, 0.001).splitlines()[header:]
            self.assertEqual(len(lines), count, name)
            self.assertEqual([line for line in lines if not re.fullmatch(pattern, line)], [])
        words = generated("words.txt", 0.001)
        self.assertAlmostEqual(len(words), 256_000, delta=200)
        self.assertEqual({len(line.split(" ")) for line in words.splitlines()}, set(range(5, 16)))


class Answers(unittest.TestCase):
    def test_only_rounding_may_differ(self):
        results, job = Results(1), Job("kmeans")
        results.check("wisk", job, [{"sizes": [10**12], "centres": [0.3]}])
        results.check("spark", job, [{"sizes": [10**12], "centres": [0.1 + 0.2]}])
        for wrong in (
            [],
            [{"sizes": [10**12]}],
            [{"sizes": [10**12 + 1], "centres": [0.3]}],
            [{"sizes": [10**12], "centres": [0.300001]}],
        ):
            with self.assertRaises(BenchError):
                results.check("native", job, wrong)

    def test_a_series_that_is_taken_again_must_still_agree_with_the_others(self):
        results, job = Results(1), Job("join", ("a", "b"))
        results.check("wisk", job, [1])
        results.check("spark", job, [1])
        results.forget("wisk", "join")
        with self.assertRaisesRegex(BenchError, "wisk and spark disagree"):
            results.check("wisk", job, [2])

    def test_sorted_output_is_compared_in_order_however_it_is_split(self):
        def digest(*parts):
            with TemporaryDirectory() as root:
                (Path(root) / OUTPUT).mkdir()
                for index, text in enumerate(parts):
                    (Path(root) / OUTPUT / f"part-{index:05}").write_text(text)
                return answer(Path(root), Job("sort"), [])

        self.assertEqual(digest("a\n", "b\n"), digest("a\nb\n"))
        self.assertNotEqual(digest("b\n", "a\n"), digest("a\nb\n"))


class Everyday(unittest.TestCase):
    def test_each_query_has_its_job(self):
        jobs = (Path(__file__).parent / "everyday/src/bin").iterdir()
        self.assertEqual({job.stem for job in jobs}, set(QUERIES))

    def test_saved_tables_are_compared_by_their_rows(self):
        def checksum(rows, layout):
            with TemporaryDirectory() as root:
                orders = Path(root) / prepare(Path(root), "partition-parquet", 0.001).args[0]
                output = Path(root) / OUTPUT
                select = f"with orders as (from '{orders}') {rows}"
                duckdb.execute(f"copy ({select}) to '{output}' (format parquet, {layout})")
                return answer(Path(root), Job("partition-parquet"), [])

        whole = checksum("from orders", "per_thread_output")
        floats = "select * replace (o_totalprice::double as o_totalprice) from orders"
        self.assertEqual(whole, checksum(floats, "partition_by (o_orderpriority)"))
        changed = "select * replace (o_totalprice + 0.01 as o_totalprice) from orders"
        self.assertNotEqual(whole, checksum(changed, "per_thread_output"))

    def test_they_are_judged_apart_from_the_tuned_jobs(self):
        results = Results(1)
        for plugin, seconds in (("tpch-1", 16), ("tpch-4", 4), ("sort", 1)):
            results.put("wisk", plugin, [1])
            results.put("spark", plugin, [seconds])
        self.assertIn("8.00× | at least 4× | met, on 2 of 12 workloads |", markdown(results))


class Report(unittest.TestCase):
    def report(self, *spark_seconds):
        results = Results(1)
        for plugin, seconds in zip(WORKLOADS, spark_seconds, strict=False):
            results.put("wisk", plugin, [0.5, 1, 9])
            results.put("spark", plugin, [seconds])
            results.put("no-cluster", plugin, [1])
            results.put("cluster", plugin, [seconds])
        return markdown(results)

    def test_one_loss_shows_beside_a_good_mean(self):
        report = self.report(32, 1, 32, 32, 1024)
        self.assertIn("geometric mean | 32.0× | at least 6× | met |", report)
        self.assertIn("worst | 1.00× (sort) | at least 3× | **missed** |", report)
        self.assertIn("worst | 1024.0× (join) | at most 1.4× | **missed** |", report)

    def test_a_part_does_not_pass_for_the_whole(self):
        report = self.report(8, 8)
        self.assertIn("8.00× | at least 6× | met, on 2 of 5 workloads |", report)
        self.assertIn("against pgbench | not measured |", report)
