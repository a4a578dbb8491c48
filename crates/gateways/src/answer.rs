//! The answer to a publish, as JSON.

use serde::Serialize;
use tidings_broker::{Place, Published};

#[derive(Debug, Serialize)]
pub(crate) struct Answer {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub duplicate: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicates: Option<usize>,
}

impl From<Published> for Answer {
    fn from(published: Published) -> Self {
        let duplicate = published.is_duplicate();
        let (id, position) = published.last.unzip();
        let position = position.map(|(Place::Position(text) | Place::Due(text))| text);
        let duplicates = Some(published.duplicates).filter(|count| *count > 0);
        Self { count: Some(published.count), id, position, duplicate, duplicates }
    }
}

impl Answer {
    pub fn for_one_event(self) -> Self {
        Self { count: None, duplicates: None, ..self }
    }

    pub fn for_a_batch(self) -> Self {
        Self { id: None, position: None, ..self }
    }
}
