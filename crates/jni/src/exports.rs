//! The methods of `dev.fulmar.internal.Native`, which documents them.

use std::sync::Arc;

use fulmar::{ErrorKind, LocalProxy};
use jni_sys::{jboolean, jint, jlong};

use crate::callbacks::{Callbacks, Question};
use crate::engine::Engine;
use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::handles::{self, Handle, get};
use crate::java::{self, Array, Env, Object};
use crate::message::Writer;
use crate::scope::Scope;
use crate::{config, record, trial};

/// Exports each function under its JNI name, with panics caught and faults thrown.
macro_rules! exports {
    ($($java:literal fn $name:ident($env:ident $(, $argument:ident: $type:ty)*) $(-> $result:ty)?
        $body:block)*) => {$(
        #[unsafe(export_name = concat!("Java_dev_fulmar_internal_Native_", $java))]
        extern "system" fn $name($env: Env, _: Object $(, $argument: $type)*) $(-> $result)? {
            $env.run(|| $body)
        }
    )*};
}

exports! {
    "beginTrial" fn begin_trial(env, path: Array) {
        env.message(&path).text().map(|path| trial::begin(&path))
    }

    "open" fn open(env, settings: Array, host: Object) -> Handle {
        Ok(handles::add(config::open(env.message(&settings), env.host(&host)?)?))
    }

    "close" fn close(env, engine: Handle) {
        handles::take(engine).map(Engine::close)
    }

    "setPolicy" fn set_policy(env, engine: Handle, json: Array) {
        Ok(get::<Engine>(engine)?.client.set_policy(&env.bytes(&json))?)
    }

    "setDataSaver" fn set_data_saver(env, engine: Handle, on: jboolean) {
        get::<Engine>(engine).map(|engine| engine.client.set_data_saver(on))
    }

    "setEnabled" fn set_enabled(env, engine: Handle, on: jboolean) {
        get::<Engine>(engine).map(|engine| engine.client.set_enabled(on))
    }

    "setMeteredDataSaver" fn set_metered_data_saver(env, engine: Handle, on: jboolean) {
        get::<Engine>(engine).map(|engine| engine.client.set_metered_data_saver(on))
    }

    "setMeteredBudget" fn set_metered_budget(env, engine: Handle, bytes: jlong) {
        get::<Engine>(engine).map(|engine| engine.client.set_metered_budget(bytes as u64))
    }

    "meteredBytes" fn metered_bytes(env, engine: Handle) -> jlong {
        get::<Engine>(engine).map(|engine| engine.client.metered_bytes() as jlong)
    }

    "networkChanged" fn network_changed(env, engine: Handle, network: Array) {
        get::<Engine>(engine)?.network_changed(env.message(&network))
    }

    "evictConnections" fn evict_connections(env, engine: Handle) {
        get::<Engine>(engine).map(|engine| engine.client.evict_connections())
    }

    "quality" fn quality(env, engine: Handle) -> Array {
        Ok(env.array(&get::<Engine>(engine)?.quality()))
    }

    "arm" fn arm(env, engine: Handle, host: Array) -> Array {
        let arm = get::<Engine>(engine)?.client.arm(&env.message(&host).text()?);
        Ok(env.array(&Writer::default().bytes(arm.as_str())))
    }

    "recentRecords" fn recent_records(env, engine: Handle) -> Array {
        let records = get::<Engine>(engine)?.client.recent_records();
        Ok(env.array(&Writer::default().each(records.iter().map(record::json))))
    }

    "openScope" fn open_scope(env, engine: Handle, host: Object) -> Handle {
        let (engine, host) = (get(engine)?, Arc::new(env.host(&host)?));
        Ok(handles::add(Scope::new(engine, host.clone(), Callbacks::overrides(host))))
    }

    "closeScope" fn close_scope(env, scope: Handle) {
        handles::take::<Scope>(scope).map(drop)
    }

    "preconnect" fn preconnect(env, scope: Handle, url: Array) {
        let url = env.message(&url).text()?;
        get::<Scope>(scope).map(|scope| scope.preconnect(url))
    }

    "warmStart" fn warm_start(env, scope: Handle) {
        get::<Scope>(scope).map(|scope| scope.warm_start())
    }

    "relays" fn relays(env, scope: Handle, origin: Array) -> jint {
        Ok(get::<Scope>(scope)?.relays(env.message(&origin))?.into())
    }

    "openProxy" fn open_proxy(env, scope: Handle) -> Array {
        let proxy = get::<Scope>(scope)?.client.local_proxy()?;
        let address = Writer::default().number(proxy.port()).bytes(proxy.secret());
        Ok(env.array(&address.number(handles::add(proxy))))
    }

    "closeProxy" fn close_proxy(env, proxy: Handle) {
        handles::take::<LocalProxy>(proxy).map(drop)
    }

    "answer" fn answer(env, question: Handle, answer: Array) {
        handles::take::<Question>(question).map(|question| question.answer(env.message(&answer)))
    }

    "stage" fn stage(env, scope: Handle, request: Array, signal: Object) -> Handle {
        let app = Arc::new(env.host(&signal)?).into();
        Ok(handles::add(Exchange::stage(get(scope)?, env.message(&request), app)?))
    }

    "route" fn route(env, exchange: Handle) -> Array {
        Ok(get::<Exchange>(exchange)?.route()?.map(|route| env.array(&route)).unwrap_or_default())
    }

    "send" fn send(env, exchange: Handle, request: Array) {
        get::<Exchange>(exchange)?.send(env.message(&request))
    }

    "write" fn write(env, exchange: Handle, from: Array, offset: jint, length: jint) -> jint {
        let piece = |length| env.read(&from, offset as usize, length).into();
        get::<Exchange>(exchange)?.write(|| length.try_into().ok().map(piece))
    }

    "head" fn head(env, exchange: Handle) -> Array {
        Ok(get::<Exchange>(exchange)?.head()?.map(|head| env.array(&head)).unwrap_or_default())
    }

    "nanosSinceUptake" fn since_uptake(env, exchange: Handle) -> jlong {
        let span = get::<Exchange>(exchange)?.since_uptake();
        Ok(span.map_or(jlong::MAX, |span| span.as_nanos() as jlong))
    }

    "read" fn read(env, exchange: Handle, to: Array, offset: jint, length: jint) -> jint {
        let copy = |at: usize, piece: &[u8]| env.write(&to, offset as usize + at, piece);
        get::<Exchange>(exchange)?.read(length as usize, copy)
    }

    "trailers" fn trailers(env, exchange: Handle) -> Array {
        Ok(env.array(&get::<Exchange>(exchange)?.trailers()))
    }

    "prioritize" fn prioritize(env, exchange: Handle, urgency: jint, incremental: jboolean) {
        let urgency = urgency.try_into().map_err(Fault::invalid)?;
        get::<Exchange>(exchange).map(|exchange| exchange.prioritize(urgency, incremental))
    }

    "tunnel" fn tunnel(env, exchange: Handle) -> jlong {
        Ok(get::<Exchange>(exchange)?.tunnel()?.map_or(-1, |tunnel| tunnel as jlong))
    }

    "tcpRequest" fn tcp_request(env, exchange: Handle) -> Array {
        Ok(env.array(&get::<Exchange>(exchange)?.tcp_request()?))
    }

    "tcpGiveBack" fn tcp_give_back(env, exchange: Handle) -> jint {
        Ok(get::<Exchange>(exchange)?.tcp_give_back().into())
    }

    "tcpFigure" fn tcp_figure(env, exchange: Handle, which: jint, figure: jlong) {
        get::<Exchange>(exchange)?.tcp_figure(which, figure.try_into().map_err(Fault::invalid)?)
    }

    "tcpResponse" fn tcp_response(env, exchange: Handle, head: Array) -> jlong {
        Ok(get::<Exchange>(exchange)?.tcp_response(env.message(&head))? as jlong)
    }

    "tcpProgress" fn tcp_progress(env, exchange: Handle, bytes: jlong) {
        get::<Exchange>(exchange)?.tcp_progress(bytes.try_into().ok())
    }

    "end" fn end(env, exchange: Handle, outcome: jint) {
        use ErrorKind::{Body, Cancelled, Connect, ConnectionLost, Dns, Timeout, Tls};
        let failures = [Cancelled, Timeout, ConnectionLost, Dns, Connect, Tls, Body];
        let failure = usize::try_from(outcome - 1).ok().and_then(|index| failures.get(index));
        handles::take::<Exchange>(exchange)?.end(failure.copied())
    }

    "liveObjects" fn live_objects(env) -> jint {
        Ok((handles::count() + java::references()) as jint)
    }
}
