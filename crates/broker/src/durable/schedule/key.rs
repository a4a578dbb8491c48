//! The values of a stage's `by`.

use super::Names;
use crate::limits::BY_FIELDS_MAX;
use crate::{Error, units};
use sha2::{Digest, Sha256};
use std::borrow::Cow;
use tidings_event::View;
use tidings_event::json::write_string;
use tidings_filter::eval::{Scalar, Scope};
use tidings_filter::{Path, Root, Step};

/// Stands for a key of any length. Nobody can make two keys share one.
pub(super) type Print = [u8; 16];

#[derive(Debug, Default)]
pub(super) struct By(Vec<Field>);

#[derive(Debug)]
struct Field {
    name: String,
    path: Path,
    /// Where a pattern's firing has it, if the pattern goes by it too.
    in_firing: Path,
}

/// Keys compare as text. `None` for what can't be one.
pub(crate) fn text_of(value: Scalar<'_>) -> Option<Cow<'_, str>> {
    match value {
        Scalar::Text(text) | Scalar::Untyped(text) => Some(text.into()),
        Scalar::Number(number) => Some(number.to_string().into()),
        Scalar::Bool(holds) => Some(holds.to_string().into()),
        _ => None,
    }
}

/// Where a firing or a digest has the value of a field that it goes by.
pub(crate) fn in_firing(path: &Path) -> Path {
    Path {
        root: Root::Body,
        steps: vec![Step::Key("key".into()), Step::Key(path.to_string().into())],
    }
}

impl By {
    pub fn read(what: &str, names: Option<&Names>) -> Result<Self, Error> {
        let names = names.map_or(&[][..], Names::list);
        if names.len() > BY_FIELDS_MAX {
            let detail = format!("`{what}` is over the limit of {BY_FIELDS_MAX} fields");
            return Err(Error::Request(detail));
        }
        let field = |text: &String| {
            let path = tidings_filter::parse_field(text).ok_or_else(|| {
                Error::Request(format!(
                    "`{what}` names fields or attributes, such as `customer.id` or `@topic`, not {}",
                    units::quoted(text)
                ))
            })?;
            Ok(Field { name: path.to_string(), in_firing: in_firing(&path), path })
        };
        names.iter().map(field).collect::<Result<_, Error>>().map(Self)
    }

    pub fn names(&self) -> Names {
        Names::Many(self.0.iter().map(|field| field.name.clone()).collect())
    }

    pub fn reads_body(&self) -> bool {
        self.0.iter().any(|field| field.path.root == Root::Body)
    }

    fn values<'a>(
        &'a self,
        view: &'a View<'a>,
        is_firing: bool,
    ) -> impl Iterator<Item = (&'a str, Scalar<'a>)> {
        self.0.iter().map(move |Field { name, path, in_firing }| {
            let keyed = is_firing.then(|| Scope::of(view).single(in_firing)).flatten();
            let value = keyed.filter(|it| *it != Scalar::Missing).or(Scope::of(view).single(path));
            (&**name, value.unwrap_or(Scalar::Missing))
        })
    }

    /// An event's key, and whether it has a value for each field. Keys of other fields never equal it.
    pub fn print(&self, view: &View<'_>, is_firing: bool) -> (Print, bool) {
        let (mut hash, mut is_whole) = (Sha256::new(), true);
        for (name, value) in self.values(view, is_firing) {
            let value = text_of(value);
            is_whole &= value.is_some();
            for text in [Some(name), value.as_deref()] {
                hash.update(text.map_or(u64::MAX, |text| text.len() as u64).to_le_bytes());
                hash.update(text.unwrap_or_default());
            }
        }
        let whole = hash.finalize();
        (std::array::from_fn(|at| whole[at]), is_whole)
    }

    /// Appends an event's key as a JSON object.
    pub fn write_json(&self, view: &View<'_>, is_firing: bool, out: &mut Vec<u8>) {
        out.push(b'{');
        for (at, (name, value)) in self.values(view, is_firing).enumerate() {
            out.extend((at > 0).then_some(b','));
            write_string(name, out);
            out.push(b':');
            let is_bare = matches!(value, Scalar::Bool(_))
                || matches!(value, Scalar::Number(number) if number.to_f64().is_finite());
            match text_of(value) {
                None => out.extend_from_slice(b"null"),
                Some(text) if is_bare => out.extend_from_slice(text.as_bytes()),
                Some(text) => write_string(&text, out),
            }
        }
        out.push(b'}');
    }
}
