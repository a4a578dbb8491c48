//! Every route, one a line. The test of who may use which reads this list, and fails for a route that
//! it has no row for.

use super::{
    access, backup, catalogue, consume, hooks, patterns, publish, service, state, stream,
    subscriptions, upgrade,
};
use axum::Router;
use axum::routing::{delete, get, patch, post, put};

#[rustfmt::skip]
pub(super) fn routes() -> Router {
    [
        ("/v1/events", get(stream::subscribe)),
        // With no topic, the refusal says what a topic is.
        ("/v1/events", post(publish::publish)),
        ("/v1/events/", post(publish::publish)),
        ("/v1/events/{*topic}", post(publish::publish)),
        ("/v1/feedback/{receipt}", post(publish::feedback)),
        ("/v1/scheduled", get(publish::list_scheduled)),
        ("/v1/scheduled/{*id}", get(publish::scheduled)),
        ("/v1/scheduled/{*id}", delete(publish::cancel)),
        ("/v1/subscriptions", get(subscriptions::list)),
        ("/v1/subscriptions", post(subscriptions::put_many)),
        ("/v1/subscriptions/{name}", get(subscriptions::get)),
        ("/v1/subscriptions/{name}", put(subscriptions::put)),
        ("/v1/subscriptions/{name}", delete(subscriptions::delete)),
        ("/v1/subscriptions/{name}/pause", post(subscriptions::pause)),
        ("/v1/subscriptions/{name}/resume", post(subscriptions::resume)),
        ("/v1/subscriptions/{name}/rewind", post(subscriptions::rewind)),
        ("/v1/subscriptions/{name}/why", get(subscriptions::why)),
        ("/v1/subscriptions/{name}/firing", get(patterns::firing)),
        ("/v1/subscriptions/{name}/forget", post(patterns::forget)),
        ("/v1/subscriptions/{name}/pull", post(consume::pull)),
        ("/v1/subscriptions/{name}/ack", post(consume::ack)),
        ("/v1/subscriptions/{name}/nack", post(consume::nack)),
        ("/v1/subscriptions/{name}/events", get(stream::consume)),
        ("/v1/channels", get(catalogue::channels)),
        ("/v1/channels/{*prefix}", get(catalogue::channel)),
        ("/v1/channels/{*prefix}", put(catalogue::put_channel)),
        ("/v1/channels/{*prefix}", delete(catalogue::delete_channel)),
        ("/v1/templates", get(catalogue::templates)),
        ("/v1/templates/{name}", get(catalogue::template)),
        ("/v1/templates/{name}", put(catalogue::put_template)),
        ("/v1/templates/{name}", delete(catalogue::delete_template)),
        ("/v1/classes", get(catalogue::classes)),
        ("/v1/classes/{name}", get(catalogue::class)),
        ("/v1/classes/{name}", put(catalogue::put_class)),
        ("/v1/classes/{name}", delete(catalogue::delete_class)),
        ("/v1/state/", get(state::get)),
        ("/v1/state/", put(state::put)),
        ("/v1/state/", patch(state::patch)),
        ("/v1/state/", post(state::renew)),
        ("/v1/state/", delete(state::delete)),
        ("/v1/state/{*topic}", get(state::get)),
        ("/v1/state/{*topic}", put(state::put)),
        ("/v1/state/{*topic}", patch(state::patch)),
        ("/v1/state/{*topic}", post(state::renew)),
        ("/v1/state/{*topic}", delete(state::delete)),
        ("/v1/me", get(access::me)),
        ("/v1/tokens", get(access::tokens)),
        ("/v1/tokens", post(access::create_token)),
        ("/v1/tokens/{name}", get(access::token)),
        ("/v1/tokens/{name}", put(access::change_token)),
        ("/v1/tokens/{name}", delete(access::revoke_token)),
        ("/v1/tokens/{name}/rotate", post(access::rotate_token)),
        ("/v1/roles", get(access::roles)),
        ("/v1/roles/{name}", get(access::role)),
        ("/v1/roles/{name}", put(access::put_role)),
        ("/v1/roles/{name}", delete(access::delete_role)),
        ("/v1/bans", get(access::bans)),
        ("/v1/bans/{*name}", put(access::ban)),
        ("/v1/bans/{*name}", delete(access::lift_ban)),
        ("/v1/hooks", get(hooks::list)),
        ("/v1/hooks/{name}", get(hooks::get)),
        ("/v1/hooks/{name}", put(hooks::put)),
        ("/v1/hooks/{name}", delete(hooks::delete)),
        ("/v1/hooks/{name}", post(hooks::receive)),
        ("/v1/backup", get(backup::backup)),
        ("/v1/ws", get(upgrade::websocket)),
        ("/healthz", get(service::health)),
        ("/metrics", get(service::metrics)),
    ]
    .into_iter()
    .fold(Router::new(), |all, (path, handler)| all.route(path, handler))
    .fallback(service::not_found)
    .method_not_allowed_fallback(service::wrong_method)
}
