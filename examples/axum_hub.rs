//! A hub inside an axum app. Each user has a policy, the app approves each move, and a client
//! watches.
//!
//!     cargo run --example axum_hub --features async,websocket

use std::error::Error;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::extract::ws::{self, Message, WebSocketUpgrade};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use dagsync::future::{self, Alive, Messages, Unblock};
use dagsync::net::{Grant, Token, Tokens, WebSocket};
use dagsync::store::Wrapper;
use dagsync::{
    Bytes, Codec, MemoryStore, Name, Policy, Pull, Push, Revision, Selection, Session, Status,
    Store, StoreResult, Swap, blocking,
};
use futures_util::{SinkExt, TryStreamExt};

struct Hub {
    tokens: Tokens,
    store: Unblock<Moderated>,
}

async fn upgrade(
    State(hub): State<Arc<Hub>>,
    headers: HeaderMap,
    request: WebSocketUpgrade,
) -> Result<Response, StatusCode> {
    // A browser sends a cookie for any page. So an app that goes by those must check `Origin` too.
    let token = WebSocket::offered_token(headers.get_all(header::SEC_WEBSOCKET_PROTOCOL));
    let grant = token.and_then(|token| hub.tokens.grant(token.as_ref()).cloned());
    let Grant { user, policy, .. } = grant.map_err(|_| StatusCode::UNAUTHORIZED)?;

    let request = request
        .protocols([WebSocket::PROTOCOL])
        .max_message_size(WebSocket::MAX_MESSAGE)
        .max_frame_size(WebSocket::MAX_MESSAGE);
    Ok(request.on_upgrade(async move |mut socket| {
        if let Err(error) = serve(&mut socket, policy, &hub.store).await {
            eprintln!("{}: {error}", user.unwrap_or_default());
        }
        _ = socket.close().await;
    }))
}

async fn serve(
    socket: &mut ws::WebSocket,
    policy: Policy,
    store: &Unblock<Moderated>,
) -> Result<dagsync::Report, dagsync::Error> {
    let data = |message| match message {
        Message::Binary(data) => Ok(data),
        Message::Text(_) => Err(axum::Error::new("a message is text")),
        _ => Ok(Bytes::new()),
    };
    let channel = socket
        .and_then(|message| ready(data(message)))
        .with(|data| ready(Ok::<_, axum::Error>(Message::Binary(data))));
    let stream = Alive::new(Messages::new(channel), tokio::time::sleep);
    future::run(Session::serve(policy), stream, store).await
}

/// A store that takes only short notes.
struct Moderated(MemoryStore);

impl Moderated {
    fn objection(&self, swap: &Swap) -> StoreResult<Option<String>> {
        let Some(target) = swap.new else { return Ok(None) };
        let revision = self.0.read_block(&target)?.and_then(|it| Revision::decode(&target, &it));
        let note = match revision.map(|revision| revision.root) {
            Some(root) if root.codec() == Codec::RAW.code() => self.0.read_block(&root)?,
            _ => None,
        };
        Ok(note.is_none_or(|note| note.len() > 80).then(|| "a note has up to 80 bytes".into()))
    }
}

impl Wrapper for Moderated {
    type Inner = MemoryStore;

    fn inner(&self) -> &MemoryStore {
        &self.0
    }

    fn approve(&self, swaps: &[Swap]) -> StoreResult<Vec<Option<String>>> {
        swaps.iter().map(|swap| self.objection(swap)).collect()
    }

    fn moved(&self, swaps: &[Swap]) -> StoreResult<()> {
        swaps.iter().for_each(|swap| println!("the hub moved {}", swap.name));
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (alice, bob): (Token, Token) = ("5f0c9a7e41d2b836".parse()?, "c3d87b1059ae46f2".parse()?);
    let own = Policy::default().expose(Selection::parse(["alice/*", "shared/*"])?).push(true);
    let mut tokens = Tokens::default();
    tokens.insert(Some(&alice), Grant::new("alice", own));
    tokens.insert(Some(&bob), Grant::new("bob", Policy::default().expose("shared/*".parse()?)));

    let hub = Hub { tokens, store: Unblock::new(Moderated(MemoryStore::new())) };
    let app = Router::new().route("/hub", axum::routing::get(upgrade)).with_state(Arc::new(hub));
    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("ws://{}/hub", listener.local_addr()?).parse()?;
    runtime.spawn(axum::serve(listener, app).into_future());

    let connect = |token| WebSocket::connect(&url, token, Some(Duration::from_secs(10)));
    println!("a stranger: {}", connect(None).unwrap_err());

    let (hers, his) = (MemoryStore::new(), MemoryStore::new());
    let mut watch = blocking::watch(Pull::all(), connect(Some(&bob))?, &his);
    assert!(watch.next().ok_or("no report")??.changes.is_empty());

    let (plan, essay) = (Name::new("shared/plan")?, Name::new("shared/essay")?);
    hers.commit(&"alice/diary".parse()?, hers.add(Codec::RAW, "private"));
    hers.commit(&plan, hers.add(Codec::RAW, "meet at noon"));
    hers.commit(&essay, hers.add(Codec::RAW, "and so on, ".repeat(100)));
    let pushed = blocking::run(Session::push(Push::all()), connect(Some(&alice))?, &hers)?;
    let refused = pushed.changes.iter().find(|change| change.status == Status::Denied);
    println!("alice's essay: {:?}", refused.map(|change| &change.reason));
    assert_eq!(refused.map(|change| &change.name), Some(&essay));

    let news = watch.next().ok_or("no report")??;
    println!("bob hears of {:?}", news.advertised.keys());
    assert!(news.advertised.keys().eq([&plan]) && his.target(&plan) == hers.target(&plan));
    Ok(())
}
