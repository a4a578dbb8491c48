//! The values of each field in the event at hand, worked out when they are first asked for.

use super::Search;
use crate::tables::FieldEntry;
use std::ops::Range;
use tidings_event::body::Found;
use tidings_filter::Path;
use tidings_filter::eval::{self, Scalar, Scope};
use tidings_filter::limits::COMBINATIONS_MAX;

/// A value for each id, all of which can be forgotten at once.
#[derive(Debug, Default)]
pub(super) struct Memo<T> {
    /// A value counts only if it was set in this `round`.
    slots: Vec<(u32, T)>,
    round: u32,
}

impl<T: Copy + Default> Memo<T> {
    #[inline]
    pub fn reset(&mut self, ids: usize) {
        self.round = self.round.checked_add(1).unwrap_or_else(|| {
            self.slots.clear();
            1
        });
        if self.slots.len() < ids {
            self.slots.resize(ids, Default::default());
        }
    }

    #[inline(always)]
    pub fn get(&self, id: u32) -> Option<T> {
        let (round, value) = self.slots[id as usize];
        (round == self.round).then_some(value)
    }

    #[inline(always)]
    pub fn set(&mut self, id: u32, value: T) {
        self.slots[id as usize] = (self.round, value);
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// No value. Whether the path met an array on its way is found out only if it matters.
    Unexplored,
    /// No array was met, so there is at most one value.
    Single,
    Fanned,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Cell<'a> {
    /// A single value as text, if it is any.
    pub text: Option<&'a str>,
    /// A single value as a number, or NaN.
    pub number: f64,
    /// Where the values are, with none that is missing. For a place, where its vectors are.
    start: u32,
    end: u32,
    pub shape: Shape,
}

impl Cell<'_> {
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl<'a> Search<'a> {
    #[inline(always)]
    pub(super) fn cell(&mut self, field: u32) -> &Cell<'a> {
        let index = match self.work.cell_of.get(field) {
            Some(index) => index,
            None => self.fill(field, false),
        };
        &self.cells[index as usize]
    }

    pub(super) fn is_fanned(&mut self, field: u32) -> bool {
        if self.cell(field).shape == Shape::Unexplored {
            self.fill(field, true);
        }
        self.cell(field).shape == Shape::Fanned
    }

    #[inline(never)]
    fn fill(&mut self, field: u32, explore: bool) -> u32 {
        let entry = self.tables.field(field);
        let cell = match &entry.field.longitude {
            Some(longitude) => self.read_places(&entry.field.path, longitude),
            None => self.read_values(entry, explore),
        };
        let index = self.cells.len() as u32;
        self.cells.push(cell);
        self.work.cell_of.set(field, index);
        index
    }

    #[inline(always)]
    fn read_values(&mut self, entry: &FieldEntry, explore: bool) -> Cell<'a> {
        let start = self.values.len() as u32;
        let found = match (entry.noted, self.view.body()) {
            (Some(path), Some(body)) => body.find(path),
            _ => Found::Unsure,
        };
        let single = match found {
            Found::One(node) if entry.is_direct && !node.is_array() => {
                let value = node.value().into();
                self.values.push(value);
                Ok(value)
            }
            Found::Nothing if !explore => Err(Shape::Unexplored),
            _ if self.walk(&entry.field.path) => Err(Shape::Fanned),
            _ => Ok(self.values.get(start as usize).copied().unwrap_or(Scalar::Missing)),
        };
        let value = single.unwrap_or(Scalar::Missing);
        Cell {
            text: value.text(),
            number: value.number().map_or(f64::NAN, |number| number.to_f64()),
            start,
            end: self.values.len() as u32,
            shape: single.err().unwrap_or(Shape::Single),
        }
    }

    /// Adds the path's values, and says whether it met an array.
    #[inline(never)]
    fn walk(&mut self, path: &Path) -> bool {
        Scope::of(self.view).values(path, &mut |value| {
            if !matches!(value, Scalar::Missing) {
                self.values.push(value);
            }
            false
        })
    }

    #[inline(never)]
    fn read_places(&mut self, latitude: &Path, longitude: &Path) -> Cell<'a> {
        let (start, first) = (self.work.places.len() as u32, self.values.len());
        self.walk(latitude);
        let second = self.values.len();
        self.walk(longitude);
        let (latitudes, longitudes) = self.values[first..].split_at(second - first);
        let count = latitudes.len().saturating_mul(longitudes.len());
        // With too many pairs to list, a place could be anywhere.
        let too_many = count > COMBINATIONS_MAX;
        for latitude in latitudes.iter().filter(|_| !too_many) {
            let points =
                longitudes.iter().filter_map(|longitude| eval::point(*latitude, *longitude));
            self.work.places.extend(points.map(|point| point.unit_vector()));
        }
        let shape = if too_many { Shape::Unexplored } else { Shape::Single };
        Cell { text: None, number: f64::NAN, start, end: self.work.places.len() as u32, shape }
    }
}
