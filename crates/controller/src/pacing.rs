//! The loop that drives the core: inputs in, tickets and Events out.

pub mod watchdog;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube::Client;
use rampmeter_api::pod::sidecars;
use rampmeter_core::jitter::{self, Backoff};
use rampmeter_core::{Millis, News, Order, Pacer, SECOND, Tally, Write};
use tokio::sync::mpsc;

use crate::announcer::{About, Announcer};
use crate::clock::{self, now};
use crate::input::{Flaw, Input, Wanted};
use crate::lease::Leadership;
use crate::metrics::METRICS;
use crate::watch::View;
use crate::write::tickets::{Outcome, Writes};

/// Inputs taken before each round of decisions, so that a backlog is caught up with before it is acted on.
const INPUTS_A_ROUND: usize = 1024;
/// How long a pod whose ticket was refused is left to pace itself.
const AFTER_REFUSAL: Millis = 60 * SECOND;
const AFTER_FAILURE: Millis = SECOND;

struct Driver {
    pacer: Pacer,
    writes: Writes,
    view: Arc<View>,
    announcer: Announcer,
    leadership: Leadership,
    /// Set while the API server is failing: nothing is decided before then.
    resting_until: Option<Millis>,
    backoff: Backoff,
}

pub async fn run(
    client: Client,
    view: Arc<View>,
    mut inputs: mpsc::Receiver<Input>,
    mut leadership: Leadership,
    announcer: Announcer,
) {
    let rate = NonZeroU32::new(view.options.tickets_per_second).unwrap_or(NonZeroU32::MIN);
    let pacer = Pacer::new((!view.options.max_wait_grows).then_some(view.options.max_wait), rate);
    let mut driver = Driver {
        pacer: if view.options.learns_order { pacer } else { pacer.without_learned_order() },
        writes: Writes::new(client),
        view,
        announcer,
        leadership: leadership.clone(),
        resting_until: None,
        backoff: Backoff::new(SECOND / 4, 4 * SECOND),
    };
    let mut received = Vec::new();
    loop {
        let (wakeup, any) = (driver.act(), driver.pacer.has_unsent_releases());
        driver.view.write_backlog.store(driver.pacer.write_backlog(), Ordering::Relaxed);
        driver.view.releases_waiting.send_if_modified(|waiting| std::mem::replace(waiting, any) != any);
        tokio::select! {
            1.. = inputs.recv_many(&mut received, INPUTS_A_ROUND) => received.drain(..).for_each(|i| driver.take(i)),
            Some(outcome) = driver.writes.next_outcome() => driver.written(outcome),
            () = leadership.changed() => {}
            () = clock::sleep_until(wakeup.unwrap_or_default()), if wakeup.is_some() => {}
        }
    }
}

impl Driver {
    fn take(&mut self, input: Input) {
        match input {
            Input::News(news) => self.hear(news),
            Input::Flaw(pod, _) if self.pacer.knows(&pod) => {}
            Input::Flaw(pod, Flaw::Annotation(error)) => self.announcer.warn(About::Pod(pod), "BadAnnotation", error),
            Input::Flaw(pod, Flaw::UnpacedSidecars(names)) => {
                METRICS.unpaced_sidecars.inc_by(self.leadership.may_write().into());
                let message = format!("Ahead of the waiter, and so not paced: {names}. {}", sidecars::REMEDY);
                self.announcer.tell(About::Pod(pod), "SidecarNotPaced", message);
            }
            Input::ReleasedByHand(pod) => {
                let message = "Released by hand, whatever its node's load and its policies say.";
                self.announcer.tell(About::Pod(pod), "ReleasedByHand", message.into());
            }
            Input::Steer(new, reply) => drop(reply.send(self.pacer.steer(now(), &new.pod, new.nodes, new.is_dry_run))),
            Input::AskKubelets(reply) => drop(reply.send(self.pacer.kubelets_to_read(now()))),
            Input::AskWanted(reply) if self.leadership.may_write() => {
                let nodes = !self.pacer.tally(now()).held.is_empty();
                let _ = reply.send(Wanted { pods: self.pacer.warming(now()), nodes });
            }
            Input::AskWanted(reply) => drop(reply.send(Wanted::default())),
            Input::AskProfiles(reply) => drop(reply.send(self.pacer.unstored_profiles(now()))),
            Input::AskCosts(name, node, reply) => drop(reply.send(self.pacer.for_rescue(&name, node))),
            Input::AskBacklogs(reply) => drop(reply.send(self.pacer.backlogs(now()))),
            Input::AskOutlooks(reply) if self.pacer.is_synced() => drop(reply.send(self.pacer.policy_outlooks(now()))),
            Input::AskOutlooks(_) => {}
            Input::Ping(reply) => drop(reply.send(())),
            Input::Tally(done) => {
                let leads = self.leadership.may_write();
                METRICS.leader.set(leads.into());
                METRICS.created_unpaced.set(if leads { self.view.lock().missed.count() as i64 } else { 0 });
                let tally = self.pacer.tally(now());
                // Gates matter most when no replica leads.
                let gates = Tally { gated: tally.gated, oldest_gate: tally.oldest_gate, ..Tally::default() };
                METRICS.set_tally(if leads { &tally } else { &gates });
                let _ = done.send(());
            }
        }
    }

    fn hear(&mut self, news: News) {
        let learned = if let News::Pod(_, pod) = &news { pod.is_learned().then(|| pod.id.clone()) } else { None };
        if let Some((notice, pod)) = self.pacer.hear(now(), news).zip(learned)
            && self.leadership.may_write()
        {
            METRICS.count(&notice);
            self.announcer.notice(pod, notice);
        }
    }

    /// Returns when to act again.
    fn act(&mut self) -> Option<Millis> {
        let resting_until = self.resting_until.filter(|&until| now() < until);
        if !self.leadership.may_write() || resting_until.is_some() {
            self.pacer.abandon_writes(now());
            return resting_until;
        }
        let round = now();
        while let Some(notices) = self.pacer.decide(round) {
            notices.into_iter().for_each(|(pod, notice)| self.announcer.notice(pod, notice));
        }
        let is_sparing = self.resting_until.is_some();
        while self.writes.has_room(is_sparing)
            && let Some(write) = self.pacer.next_write(now())
        {
            self.begin(write);
        }
        let next_write = self.pacer.next_write_at().filter(|_| self.writes.has_room(is_sparing));
        self.pacer.next_wakeup().into_iter().chain(next_write).min()
    }

    fn begin(&mut self, Write { pod, ticket, lifts_gate }: Write) {
        tracing::debug!(namespace = %pod.namespace, pod = %pod.name, ticket = %ticket.to_text());
        if let (Order::Go, Some(reason)) = (ticket.order, ticket.reason) {
            METRICS.releases.of(reason).inc();
        }
        self.writes.begin(pod, &ticket, lifts_gate);
    }

    fn written(&mut self, Outcome { ref pod, lifts_gate, result }: Outcome) {
        let Err(error) = result else {
            METRICS.ticket_writes.of("written").inc();
            self.pacer.write_done(pod);
            self.resting_until = None;
            return self.backoff.reset();
        };
        let is_gone = error.code() == Some(404);
        let is_passing = error.is_transient() || error.code() == Some(409);
        let result = [(is_gone, "gone"), (is_passing, "failed")].into_iter().find(|&(applies, _)| applies);
        METRICS.ticket_writes.of(result.map_or("refused", |(_, result)| result)).inc();
        if !is_gone {
            tracing::warn!(namespace = %pod.namespace, pod = %pod.name, %error, "a ticket was not written");
        }
        if is_passing && self.resting_until.is_none_or(|until| until <= now()) {
            self.resting_until = Some(now() + self.backoff.pause(clock::draw()));
        }
        let pause = jitter::wide(if is_passing { AFTER_FAILURE } else { AFTER_REFUSAL }, clock::draw());
        let is_refusal = !is_passing && !is_gone;
        if lifts_gate && is_refusal {
            self.view.lock().guards.lift_was_refused(&pod.namespace);
        }
        if self.pacer.write_failed(now(), pod, pause) && is_refusal {
            let message = match lifts_gate {
                true => format!("Lifting its gate was refused, and is tried again. Try `rampmeter release`: {error}"),
                false => format!("Its ticket was refused, so the pod paces itself: {error}"),
            };
            self.announcer.warn(About::Pod(pod.clone()), "TicketRefused", message);
        }
    }
}
