"""A DAG as it would be written for Spark. tests/deploy/airflow.rs runs it against wisk."""

from datetime import timedelta

from airflow.providers.apache.livy.operators.livy import LivyOperator
from airflow.sdk import DAG

with DAG("livy"):
    LivyOperator(
        task_id="succeeds",
        file="jobs/puppet.wasm",
        args=["gate", "open", "{{ ds }}"],
        name="succeeds",
        class_name="com.example.Main",
        executor_memory="256m",
        num_executors=4,
        conf={"spark.default.parallelism": 3, "spark.sql.shuffle.partitions": 200},
        polling_interval=1,
    )
    LivyOperator(
        task_id="deferred",
        file="puppet",
        args=["gate", "open-later"],
        name="deferred",
        polling_interval=1,
        deferrable=True,
    )
    LivyOperator(task_id="fails", file="puppet", args=["panic"], name="fails", polling_interval=1)
    # Airflow kills the batch of a task that runs out of time.
    LivyOperator(
        task_id="killed",
        file="puppet",
        args=["sleep"],
        name="killed",
        polling_interval=1,
        execution_timeout=timedelta(seconds=10),
    )
