//! The squarified treemap: rows of tiles along the shorter side, each row as square as it can get.

#[derive(Debug, Clone, Copy)]
pub struct Rectangle {
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

impl Rectangle {
    pub fn style_within(self, outer: Rectangle) -> String {
        let across = 100.0 / outer.width;
        let down = 100.0 / outer.height;
        let left = (self.x - outer.x) * across;
        let top = (self.y - outer.y) * down;
        let width = self.width * across;
        let height = self.height * down;
        format!("left:{left:.2}%;top:{top:.2}%;width:{width:.2}%;height:{height:.2}%")
    }
}

/// Gives each item an area in proportion to its weight. Items with no weight are left out.
pub fn lay_out<T>(mut items: Vec<(u64, T)>, mut free: Rectangle) -> Vec<(Rectangle, u64, T)> {
    items.retain(|(weight, _)| *weight > 0);
    items.sort_by_key(|(weight, _)| std::cmp::Reverse(*weight));
    let scale = free.width * free.height / items.iter().map(|(weight, _)| *weight as f64).sum::<f64>();
    let areas: Vec<f64> = items.iter().map(|(weight, _)| *weight as f64 * scale).collect();

    let mut places = Vec::new();
    let mut rest = &areas[..];
    while !rest.is_empty() {
        let is_wide = free.width >= free.height;
        let side = free.width.min(free.height);
        let length =
            (1..rest.len()).find(|&length| worst(&rest[..=length], side) > worst(&rest[..length], side));
        let (row, after) = rest.split_at(length.unwrap_or(rest.len()));
        let thickness = row.iter().sum::<f64>() / side;
        let mut along = 0.0;
        for area in row {
            places.push(if is_wide {
                Rectangle { y: free.y + along, width: thickness, height: area / thickness, ..free }
            } else {
                Rectangle { x: free.x + along, width: area / thickness, height: thickness, ..free }
            });
            along += area / thickness;
        }
        free = if is_wide {
            Rectangle { x: free.x + thickness, width: free.width - thickness, ..free }
        } else {
            Rectangle { y: free.y + thickness, height: free.height - thickness, ..free }
        };
        rest = after;
    }
    places.into_iter().zip(items).map(|(place, (weight, item))| (place, weight, item)).collect()
}

/// The aspect ratio of the least square tile in a row, whose areas descend.
fn worst(row: &[f64], side: f64) -> f64 {
    let thickness_squared = (row.iter().sum::<f64>() / side).powi(2);
    (row[0] / thickness_squared).max(thickness_squared / row[row.len() - 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_are_in_proportion_and_stay_inside() {
        let whole = Rectangle { x: 0.0, y: 0.0, width: 6.0, height: 4.0 };
        let tiles = lay_out([6, 0, 1, 6, 4, 3, 2, 2].map(|weight| (weight, ())).to_vec(), whole);
        assert_eq!(tiles.len(), 7);
        for (tile, weight, ()) in tiles {
            assert!((tile.width * tile.height - weight as f64).abs() < 1e-9);
            assert!(tile.x + tile.width < 6.001 && tile.y + tile.height < 4.001);
            assert!((0.3..3.4).contains(&(tile.width / tile.height)));
        }
    }
}
