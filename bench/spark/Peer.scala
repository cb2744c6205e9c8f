import java.util.StringTokenizer

import scala.io.Source

import com.fasterxml.jackson.databind.ObjectMapper
import com.fasterxml.jackson.module.scala.DefaultScalaModule
import org.apache.hadoop.fs.FileSystem
import org.apache.spark.{HashPartitioner, SparkContext}
import org.apache.spark.rdd.RDD

/** The plugins, on Spark's RDD API. Each line of stdin is a JSON array of a plugin's name and
  * arguments, and is answered on stdout with the seconds that it took and its rows.
  */
object Peer {
  val Partitions = 8
  val Rounds = 10
  final val Clusters = 16

  def main(args: Array[String]): Unit = {
    val sc = new SparkContext()
    // Tasks share this instance, which would otherwise write a .crc beside each output file.
    FileSystem.getLocal(sc.hadoopConfiguration).setWriteChecksum(false)
    val json = new ObjectMapper().registerModule(DefaultScalaModule)
    for (line <- Source.stdin.getLines()) {
      val request = json.readValue(line, classOf[Array[String]]).toList
      val start = System.nanoTime()
      val rows = run(sc, request)
      val seconds = (System.nanoTime() - start) / 1e9
      // Off the clock, so that a run does not pay for the one before it.
      sc.getPersistentRDDs.values.foreach(_.unpersist(blocking = true))
      if (seconds > 0.5) System.gc()
      println(json.writeValueAsString(Map("seconds" -> seconds, "rows" -> rows)))
    }
    sc.stop()
  }

  def run(sc: SparkContext, request: List[String]): Seq[Any] = {
    def text(path: String) = sc.textFile(path, Partitions)
    request match {
      case List("wordcount", path) => wordcount(text(path))
      case List("sort", in, out) =>
        text(in).sortBy(_.substring(0, 10), ascending = true, Partitions).saveAsTextFile(out)
        Nil
      case List("pagerank", path) => pagerank(text(path))
      case List("kmeans", path) => Seq(kmeans(text(path)))
      case List("join", orders, customers) => join(text(orders), text(customers))
      case List("three-stage-join") => threeStageJoin(sc)
      case List("empty-tasks", n) => Seq(sc.parallelize(Seq.empty[Int], n.toInt).count())
      case _ => sys.error(s"no such workload: $request")
    }
  }

  def wordcount(lines: RDD[String]): Seq[(String, Long)] =
    lines
      .flatMap { line =>
        val words = new StringTokenizer(line)
        new Iterator[(String, Long)] {
          def hasNext = words.hasMoreTokens
          def next() = (words.nextToken(), 1L)
        }
      }
      .reduceByKey(_ + _, Partitions)
      .takeOrdered(10)(Ordering.by { case (word, count) => (-count, word) })
      .toSeq

  def pagerank(lines: RDD[String]): Seq[(Int, Double)] = {
    // With one partitioner throughout, the join of each round needs no shuffle.
    val partitioner = new HashPartitioner(Partitions)
    val links = lines
      .map { line =>
        val space = line.indexOf(' ')
        (int(line, 0, space), int(line, space + 1, line.length))
      }
      .groupByKey(partitioner)
      .mapValues(_.toArray)
      .cache()
    var ranks = links.mapValues(_ => 1.0)
    for (_ <- 1 to Rounds) {
      ranks = links
        .join(ranks, partitioner)
        .flatMap { case (_, (targets, rank)) =>
          val share = rank / targets.length
          targets.iterator.map((_, share))
        }
        .reduceByKey(partitioner, _ + _)
        .mapValues(0.15 + 0.85 * _)
    }
    ranks.takeOrdered(10)(Ordering.by { case (node, rank) => (-rank, node) }).toSeq
  }

  def kmeans(lines: RDD[String]): Map[String, Any] = {
    val points = lines.map(_.split(' ').map(java.lang.Double.parseDouble)).cache()
    var centres = points.take(Clusters)
    var sizes = Array.empty[Long]
    for (_ <- 1 to Rounds) {
      val current = centres
      val byDimension = centres.transpose
      val totals = points.aggregate(new Totals(current(0).length))(
        (totals, point) => totals.add(nearest(byDimension, point, totals.distances), 1, point),
        _ merge _
      )
      sizes = totals.sizes
      centres = Array.tabulate(Clusters) { k =>
        if (totals.sizes(k) == 0) current(k) else totals.sums(k).map(_ / totals.sizes(k))
      }
    }
    Map("sizes" -> sizes, "centres" -> centres)
  }

  final class Totals(dimensions: Int) extends Serializable {
    val sizes = new Array[Long](Clusters)
    val distances = new Array[Double](Clusters)
    val sums = Array.ofDim[Double](Clusters, dimensions)

    def add(cluster: Int, size: Long, sum: Array[Double]): Totals = {
      sizes(cluster) += size
      val total = sums(cluster)
      var i = 0
      while (i < sum.length) {
        total(i) += sum(i)
        i += 1
      }
      this
    }

    def merge(other: Totals): Totals = {
      for (k <- 0 until Clusters) add(k, other.sizes(k), other.sums(k))
      this
    }
  }

  /** As in the plugin, all distances are found side by side. `distances` is scratch space. */
  def nearest(
      byDimension: Array[Array[Double]],
      point: Array[Double],
      distances: Array[Double]
  ): Int = {
    java.util.Arrays.fill(distances, 0.0)
    var i = 0
    while (i < point.length) {
      val coordinates = byDimension(i)
      val x = point(i)
      var k = 0
      while (k < Clusters) {
        val gap = coordinates(k) - x
        distances(k) += gap * gap
        k += 1
      }
      i += 1
    }
    var best = 0
    var k = 1
    while (k < Clusters) {
      if (distances(k) < distances(best)) best = k
      k += 1
    }
    best
  }

  def join(orders: RDD[String], customers: RDD[String]): Seq[(String, Long)] = {
    val cents = withoutHeader(orders).map { line =>
      val first = line.indexOf(',')
      val second = line.indexOf(',', first + 1)
      (int(line, first + 1, second), int(line, second + 1, line.length).toLong)
    }
    val regions = withoutHeader(customers).map { line =>
      val comma = line.indexOf(',')
      (int(line, 0, comma), line.substring(comma + 1))
    }
    val sums = cents.join(regions, Partitions).map(_._2.swap).reduceByKey(_ + _, Partitions)
    sums.collect().sorted.toSeq
  }

  def threeStageJoin(sc: SparkContext): Seq[(String, String)] = {
    val letters = Seq(1, 2, 3, 4, 5, 3, 2, 1).zip("abcahglx".map(_.toString))
    val left = sc.parallelize(letters, 3).partitionBy(new HashPartitioner(2))
    val doubled = sc
      .parallelize(Seq(1 -> "A", 2 -> "B", 3 -> "C", 4 -> "L"), 2)
      .map { case (key, letter) => (key, letter + letter) }
    val single = sc.parallelize(Seq(3 -> "G", 5 -> "A", 3 -> "Z", 4 -> "A"), 2)
    left.join(doubled.union(single)).values.collect().toSeq
  }

  def withoutHeader(lines: RDD[String]): RDD[String] =
    lines.mapPartitionsWithIndex((index, rows) => if (index == 0) rows.drop(1) else rows)

  def int(line: String, start: Int, end: Int): Int = Integer.parseInt(line, start, end, 10)
}
