//! A sleep that can be cancelled, which that of `wasmtime-wasi` cannot.

use std::time::{Duration, SystemTime};

use wasmtime_wasi::HostMonotonicClock;
use wasmtime_wasi::p1::types::{
    Clockid, Errno, Event, EventFdReadwrite, Eventrwflags, Eventtype, Subclockflags, Subscription,
    SubscriptionU,
};
use wiggle::{GuestError, GuestMemory, GuestPtr};

use super::{MAX_VECTORS, MonotonicClock, SUCCESS, WasiCaller, error_number};
use crate::cancellation::POLL_INTERVAL;
use crate::sandbox::HostState;

/// Waits for the earliest subscription, and reports only it. A descriptor is always ready.
pub(super) fn poll_oneoff(
    caller: &mut WasiCaller,
    subscriptions: u32,
    events: u32,
    count: u32,
    event_count: u32,
) -> wasmtime::Result<i32> {
    let (memory, host) = HostState::memory_and_state(caller)?;
    let (memory, clock) = (&mut GuestMemory::Unshared(memory), host.wasi.clock);
    if count > MAX_VECTORS {
        return Ok(Errno::Inval as i32);
    }
    let list = GuestPtr::<Subscription>::new(subscriptions).as_array(count);
    let read = list.iter().map(|at| Ok(wait_and_event(&memory.read(at?)?, clock)));
    let (wait, event) = match read.collect::<Result<Vec<_>, GuestError>>() {
        Ok(all) => match all.into_iter().min_by_key(|(wait, _)| *wait) {
            Some(earliest) => earliest,
            None => return Ok(Errno::Inval as i32),
        },
        Err(error) => return Ok(error_number(&error) as i32),
    };

    let until = clock.now().saturating_add(wait);
    host.sandbox.limiter.cancel_token.check()?;
    while let Some(left @ 1..) = until.checked_sub(clock.now()) {
        std::thread::sleep(Duration::from_nanos(left).min(POLL_INTERVAL));
        host.sandbox.limiter.cancel_token.check()?;
    }
    let written = memory.write(GuestPtr::new(events), event);
    let written = written.and_then(|()| memory.write(GuestPtr::new(event_count), 1u32));
    Ok(written.map_or_else(|error| error_number(&error) as i32, |()| SUCCESS))
}

/// The wait is in nanoseconds.
fn wait_and_event(subscription: &Subscription, monotonic: MonotonicClock) -> (u64, Event) {
    let (wait, type_) = match &subscription.u {
        SubscriptionU::Clock(clock) => {
            let start = match clock.id {
                _ if !clock.flags.contains(Subclockflags::SUBSCRIPTION_CLOCK_ABSTIME) => 0,
                Clockid::Realtime => {
                    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
                }
                _ => monotonic.now(),
            };
            (clock.timeout.saturating_sub(start), Eventtype::Clock)
        }
        SubscriptionU::FdRead(_) => (0, Eventtype::FdRead),
        SubscriptionU::FdWrite(_) => (0, Eventtype::FdWrite),
    };
    let fd_readwrite = EventFdReadwrite { nbytes: 0, flags: Eventrwflags::empty() };
    (wait, Event { userdata: subscription.userdata, error: Errno::Success, type_, fd_readwrite })
}
