//! Any machine, with its store, as one class.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use dagsync::{Buf, Demand, Error, Keepalive, Output, Progress, Reply, Request, Session};
use js_sys::{Promise, Uint8Array};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::future_to_promise;

use crate::host::Host;
use crate::value::{Invalid, ToJs, object};

/// A session or a job. The driver frees it, which is safe while its store is still answering.
#[wasm_bindgen]
pub struct Machine {
    inner: Box<dyn Erased>,
    store: Rc<Host>,
    replies: Rc<RefCell<Vec<Reply>>>,
    keepalive: Option<Keepalive>,
}

impl Machine {
    /// The most that one write takes.
    const WRITE: usize = 256 << 10;

    pub fn job<T>(job: dagsync::Machine<T>, store: JsValue) -> Result<Self, Invalid>
    where
        T: Clone + ToJs + 'static,
    {
        let store = Rc::new(Host::new(store)?);
        Ok(Self { inner: Box::new(job), store, replies: Rc::default(), keepalive: None })
    }

    pub fn session(mut session: Session, store: JsValue) -> Result<Self, Invalid> {
        let keepalive = Some(session.keepalive());
        Ok(Self { keepalive, ..Self::job(session, store)? })
    }
}

#[wasm_bindgen]
impl Machine {
    /// Runs the machine, and starts its store requests. Each promise resolves once that one has its
    /// answer, which the next call delivers.
    pub fn serve(&mut self) -> Vec<Promise> {
        self.replies.take().into_iter().for_each(|reply| self.inner.answer(reply));
        let start = |request: Request| {
            let (store, replies) = (self.store.clone(), self.replies.clone());
            future_to_promise(async move {
                let reply = request.serve_async(&*store).await;
                replies.borrow_mut().push(reply);
                Ok(JsValue::UNDEFINED)
            })
        };
        std::iter::from_fn(|| self.inner.next_request()).map(start).collect()
    }

    /// The next bytes to write.
    pub fn take(&mut self) -> Option<Uint8Array> {
        let output = self.inner.output();
        let len = output.remaining().min(Self::WRITE);
        (len > 0).then(|| output.copy_to_bytes(len)[..].into())
    }

    /// A keepalive, if one may be sent.
    pub fn keepalive(&self) -> Option<Uint8Array> {
        self.keepalive.as_ref()?.bytes().map(Uint8Array::from)
    }

    #[wasm_bindgen(unchecked_return_type = "'need' | 'take' | 'full' | 'drain'")]
    pub fn demand(&mut self) -> String {
        String::from(match self.inner.demand() {
            Demand::Need => "need",
            Demand::Take => "take",
            Demand::Full => "full",
            Demand::Drain => "drain",
        })
    }

    pub fn feed(&mut self, bytes: Vec<u8>) {
        self.inner.feed(bytes);
    }

    pub fn tell(
        &mut self,
        #[wasm_bindgen(unchecked_param_type = "'eof' | 'unreadable' | 'unwritable' | 'abort'")]
        event: &str,
    ) {
        self.inner.tell(event);
    }

    /// The next report of a watch.
    pub fn report(&mut self) -> JsValue {
        let session = (&mut *self.inner as &mut dyn Any).downcast_mut();
        session.and_then(Session::next_report).to_js()
    }

    pub fn progress(&self) -> JsValue {
        self.inner.progress().to_js()
    }

    /// `{ value }` or `{ failure }`, once the machine has finished.
    pub fn outcome(&mut self) -> JsValue {
        match self.inner.outcome() {
            Some(Ok(value)) => object(&[("value", &value)]),
            Some(Err(error)) => object(&[("failure", &error)]),
            None => JsValue::UNDEFINED,
        }
    }
}

/// A machine, whatever it ends in.
trait Erased: Any {
    fn next_request(&mut self) -> Option<Request>;
    fn answer(&mut self, reply: Reply);
    fn output(&mut self) -> &mut Output;
    fn demand(&mut self) -> Demand;
    fn feed(&mut self, bytes: Vec<u8>);
    fn tell(&mut self, event: &str);
    fn progress(&self) -> Progress;
    fn outcome(&mut self) -> Option<Result<JsValue, Error>>;
}

impl<T: Clone + ToJs + 'static> Erased for dagsync::Machine<T> {
    fn next_request(&mut self) -> Option<Request> {
        self.next_request()
    }

    fn answer(&mut self, reply: Reply) {
        self.answer(reply);
    }

    fn output(&mut self) -> &mut Output {
        self.output()
    }

    fn demand(&mut self) -> Demand {
        self.demand()
    }

    fn feed(&mut self, bytes: Vec<u8>) {
        self.feed(bytes);
    }

    fn tell(&mut self, event: &str) {
        match event {
            "eof" => self.feed_eof(),
            "unreadable" => self.fail_input(),
            "unwritable" => self.close_output(),
            _ => self.abort(Error::Cancelled),
        }
    }

    fn progress(&self) -> Progress {
        self.progress()
    }

    fn outcome(&mut self) -> Option<Result<JsValue, Error>> {
        Some(self.outcome()?.map(|value| value.to_js()))
    }
}
