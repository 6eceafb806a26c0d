namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using System.Collections.Generic;

    /// <summary>One pending action of a model. Setting it again replaces the earlier one.</summary>
    public sealed class Alarm
    {
        public long Due { get; private set; }
        public Action Action { get; private set; }
        public bool IsSet => Action != null;

        public void Set(long due, Action action)
        {
            Cancel();
            Due = due;
            Action = action;
            Timeline.Alarms.Add(this);
        }

        public void Cancel()
        {
            if(IsSet)
            {
                Timeline.Alarms.Remove(this);
                Action = null;
            }
        }
    }

    /// <summary>
    /// The alarms of all boards, in microseconds of virtual time. Renode's own timers would hide
    /// the next deadline, and knowing it is what lets the emulation jump over sleep.
    /// The boards run one after another, so nothing here needs a lock.
    /// </summary>
    public static class Timeline
    {
        public const long Never = long.MaxValue;

        public static readonly List<Alarm> Alarms = new List<Alarm>();

        /// <summary>The running alarm's due time, or else the start of the running quantum.</summary>
        public static long Now { get; private set; }

        public static long NextDue => Earliest()?.Due ?? Never;

        public static void AdvanceTo(long time)
        {
            for(var alarm = Earliest(); alarm != null && alarm.Due <= time; alarm = Earliest())
            {
                var action = alarm.Action;
                Now = Math.Max(Now, alarm.Due);
                alarm.Cancel();
                action();
            }
            Now = time;
        }

        private static Alarm Earliest()
        {
            Alarm earliest = null;
            foreach(var alarm in Alarms)
            {
                if(earliest == null || alarm.Due < earliest.Due)
                {
                    earliest = alarm;
                }
            }
            return earliest;
        }
    }
}
