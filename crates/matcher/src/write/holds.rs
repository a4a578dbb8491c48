//! Fields and lanes are shared by all that name them, and go with the last.

use super::Editor;
use super::plan::Plan;
use crate::FieldId;
use crate::program::Op;
use crate::tables::{Aspect, Edit, Field, Lane};
use std::hash::BuildHasher;
use tidings_filter::Path;

impl Editor<'_> {
    /// Has a field read from each body that is parsed, though no filter may name it.
    pub fn hold(&mut self, path: &Path) -> FieldId {
        FieldId(self.acquire_field(path, None))
    }

    /// Undoes one [`Self::hold`].
    pub fn let_go(&mut self, FieldId(id): FieldId) {
        self.release_field(id);
    }

    pub(super) fn acquire_field(&mut self, path: &Path, longitude: Option<&Path>) -> u32 {
        let hash = self.tables.hasher.hash_one((path, longitude));
        let is_same = |field: &Field| field.path == *path && field.longitude.as_ref() == longitude;
        self.catalog.fields.acquire(hash, is_same).unwrap_or_else(|| {
            let field = Field { path: path.clone(), longitude: longitude.cloned() };
            let (id, field) = self.catalog.fields.add(hash, field);
            self.edit(Edit::SetField(id, Some(field)));
            id
        })
    }

    /// Takes over what `lane` holds on to.
    pub(super) fn acquire_lane(&mut self, lane: Lane) -> u32 {
        let hash = self.tables.hasher.hash_one(&lane);
        if let Some(id) = self.catalog.lanes.acquire(hash, |other| *other == lane) {
            self.release_parts(&lane);
            return id;
        }
        let (id, lane) = self.catalog.lanes.add(hash, lane);
        self.edit(Edit::SetLane(id, Some(lane)));
        id
    }

    pub(super) fn release_field(&mut self, id: u32) {
        if self.catalog.fields.release(id).is_some() {
            self.edit(Edit::SetField(id, None));
        }
    }

    pub(super) fn release_plan(&mut self, plan: &Plan) {
        plan.fields.iter().for_each(|field| self.release_field(*field));
    }

    pub(super) fn release_program(&mut self, program: &[Op]) {
        for op in program {
            match *self.tables.lane(op.lane()) {
                Lane::Value { field, aspect: Aspect::Word } => {
                    self.release_words(field, op.listed())
                }
                Lane::Value { field, aspect: Aspect::Prefixes } => {
                    self.release_words(field, !op.listed())
                }
                _ => {}
            }
            if let Some(lane) = self.catalog.lanes.release(op.lane()) {
                self.edit(Edit::SetLane(op.lane(), None));
                self.release_parts(&lane);
            }
        }
    }

    fn release_parts(&mut self, lane: &Lane) {
        match lane {
            Lane::Always => {}
            Lane::Value { field, .. } | Lane::Test { field, .. } | Lane::Near { field, .. } => {
                self.release_field(*field);
            }
            Lane::Plain { fields, .. } => {
                fields.iter().for_each(|field| self.release_field(*field))
            }
            Lane::Program(program) => self.release_program(program),
        }
    }
}
