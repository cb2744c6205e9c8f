//! Clusters points, one to a line as space-separated numbers, around 16 centres.

use serde::{Deserialize, Serialize};
use wisk_sdk::prelude::*;

const K: usize = 16;
const ROUNDS: usize = 10;

type Point = Vec<f64>;

#[derive(Serialize)]
struct Clustering {
    sizes: Vec<u64>,
    centres: Vec<Point>,
}

/// The points that are nearest to one centre.
#[derive(Clone, Serialize, Deserialize)]
struct Cluster {
    size: u64,
    sum: Point,
}

impl Cluster {
    fn add(&mut self, size: u64, sum: &[f64]) {
        self.size += size;
        self.sum.iter_mut().zip(sum).for_each(|(total, part)| *total += part);
    }
}

/// For each dimension, every centre's coordinate, so that all distances are found side by side.
/// A centre that is missing is infinitely far away.
fn by_dimension(centres: &[Point], dimensions: usize) -> Vec<[f64; K]> {
    let coordinate = |centre, at| centres.get(centre).map_or(f64::INFINITY, |it: &Point| it[at]);
    (0..dimensions).map(|at| std::array::from_fn(|centre| coordinate(centre, at))).collect()
}

fn nearest(centres: &[[f64; K]], point: &[f64]) -> usize {
    let mut distances = [0.0; K];
    for (coordinates, x) in centres.iter().zip(point) {
        for (distance, coordinate) in distances.iter_mut().zip(coordinates) {
            *distance += (coordinate - x) * (coordinate - x);
        }
    }
    // Distances are not negative, so their bits order as they do, and integers compare quicker.
    (0..K).min_by_key(|&centre| distances[centre].to_bits()).unwrap_or(0)
}

fn parse(line: &Text, dimensions: usize) -> Result<Point> {
    let mut point = Vec::with_capacity(dimensions);
    for number in line.split_whitespace() {
        point.push(number.parse()?);
    }
    if point.len() != dimensions || !point.iter().all(|x: &f64| x.is_finite()) {
        return Err(format!("`{line}` is not {dimensions} finite numbers").into());
    }
    Ok(point)
}

fn main() -> Result<()> {
    let sc = Context::new();
    let path = std::env::args().nth(1).ok_or("usage: kmeans PATH")?;
    let lines = sc.text_file(&path).filter(|line| line.split_whitespace().next().is_some());
    let dimensions = lines.first()?.split_whitespace().count();
    let points = lines.try_map(move |line| parse(&line, dimensions));
    let mut centres = points.take(K)?;
    // Only now, so that finding the first points does not parse a whole partition.
    let points = points.cache();

    let mut clusters = Vec::new();
    for _ in 0..ROUNDS {
        let coordinates = by_dimension(&centres, dimensions);
        clusters = points.aggregate(
            vec![Cluster { size: 0, sum: vec![0.0; dimensions] }; centres.len()],
            |mut clusters, point| {
                clusters[nearest(&coordinates, &point)].add(1, &point);
                clusters
            },
            |mut clusters, others| {
                clusters
                    .iter_mut()
                    .zip(others)
                    .for_each(|(it, other)| it.add(other.size, &other.sum));
                clusters
            },
        )?;
        for (centre, cluster) in centres.iter_mut().zip(&clusters).filter(|(_, it)| it.size > 0) {
            *centre = cluster.sum.iter().map(|sum| sum / cluster.size as f64).collect();
        }
    }
    sc.emit(&Clustering { sizes: clusters.iter().map(|cluster| cluster.size).collect(), centres })
}
