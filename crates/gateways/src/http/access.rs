//! Tokens, roles and bans, and what a caller is told of itself.

use super::call::{Call, take_own_name};
use super::catalogue;
use super::reply::{self, Reply};
use crate::fields::Fields;
use crate::problem::Problem;
use axum::http::header::CACHE_CONTROL;
use axum::response::IntoResponse;
use serde::Serialize;
use tidings_broker::{Broker, TokenFields};

/// For an answer that may have a secret.
pub(super) fn confidential(answer: impl Serialize) -> Reply {
    Ok(([(CACHE_CONTROL, "no-store")], reply::value(answer)?).into_response())
}

pub(super) async fn me(call: Call) -> Reply {
    call.no_parameters()?;
    confidential(call.broker().describe_caller()?)
}

pub(super) async fn tokens(call: Call) -> Reply {
    let (after, limit) = call.page()?;
    call.blocking(move |broker| reply::page("tokens", broker.tokens(after.as_deref(), limit)?))
        .await
}

pub(super) async fn token(call: Call) -> Reply {
    catalogue::get(call, Broker::token)
}

/// The password is kept apart from the fields, which are stored and shown.
fn read_token(mut fields: Fields<'_>) -> Result<(TokenFields, Option<String>), Problem> {
    let password = fields.text("password")?;
    Ok((fields.into_struct()?, password))
}

pub(super) async fn create_token(mut call: Call) -> Reply {
    let request = call.fields(|mut fields| {
        let name = fields.text("name")?;
        let (name, token) = (fields.require("name", name), read_token(fields)?);
        Ok((name?, token))
    });
    let (name, (fields, password)) = request.await?;
    call.blocking(move |broker| {
        confidential(broker.create_token(&name, fields, password.as_deref())?)
    })
    .await
}

pub(super) async fn change_token(mut call: Call) -> Reply {
    let name = call.name()?;
    let request = call.fields(|mut fields| {
        take_own_name(&mut fields, "name", &name)?;
        read_token(fields)
    });
    let (fields, password) = request.await?;
    call.blocking(move |broker| {
        reply::value(broker.change_token(&name, fields, password.as_deref())?)
    })
    .await
}

pub(super) async fn rotate_token(mut call: Call) -> Reply {
    let name = call.name()?;
    let request = call.fields(|mut fields| {
        let given = (fields.text("grace")?, fields.text("expires")?);
        fields.finish().map(|()| given)
    });
    let (grace, expires) = request.await?;
    call.blocking(move |broker| {
        confidential(broker.rotate_token(&name, grace.as_deref(), expires.as_deref())?)
    })
    .await
}

pub(super) async fn revoke_token(call: Call) -> Reply {
    catalogue::change(call, Broker::revoke_token).await
}

pub(super) async fn roles(call: Call) -> Reply {
    catalogue::list(call, "roles", Broker::roles).await
}

pub(super) async fn role(call: Call) -> Reply {
    catalogue::get(call, Broker::role)
}

pub(super) async fn put_role(call: Call) -> Reply {
    catalogue::put(call, &["name"], Broker::put_role).await
}

pub(super) async fn delete_role(call: Call) -> Reply {
    catalogue::change(call, Broker::delete_role).await
}

pub(super) async fn bans(call: Call) -> Reply {
    catalogue::list(call, "bans", Broker::bans).await
}

pub(super) async fn ban(mut call: Call) -> Reply {
    call.fields(|fields| fields.finish()).await?;
    catalogue::change(call, Broker::ban).await
}

pub(super) async fn lift_ban(call: Call) -> Reply {
    catalogue::change(call, Broker::lift_ban).await
}
