namespace Antmicro.Renode.Peripherals.LoRaIcn
{
    using System;
    using System.Collections.Generic;
    using System.Linq;
    using Antmicro.Renode.Core;
    using Antmicro.Renode.Peripherals.Bus;

    /// <summary>
    /// What nRF52 peripherals have in common: tasks below 0x100, events up to 0x180, one interrupt
    /// enable bit for each event, and further registers that keep what is written to them.
    /// </summary>
    public abstract class NrfPeripheral : IDoubleWordPeripheral, IKnownSize
    {
        public GPIO IRQ { get; } = new GPIO();
        public long Size => 0x1000;

        public virtual void Reset()
        {
            Array.Clear(registers, 0, registers.Length);
            alarms.ForEach(alarm => alarm.Cancel());
            events = 0;
            UpdateInterrupt();
        }

        public uint ReadDoubleWord(long offset)
        {
            if(IsEvent(offset))
            {
                return (events & Bit(offset)) != 0 ? 1u : 0u;
            }
            return offset == IntEnSet || offset == IntEnClr ? this[IntEn] : Read(offset);
        }

        public void WriteDoubleWord(long offset, uint value)
        {
            if(offset < FirstEvent)
            {
                if(value != 0 && !Trigger(offset))
                {
                    Violation($"task 0x{offset:X3} is not modelled");
                }
            }
            else if(IsEvent(offset))
            {
                events = value != 0 ? events | Bit(offset) : events & ~Bit(offset);
            }
            else if(offset == IntEnSet || offset == IntEnClr)
            {
                this[IntEn] = offset == IntEnSet ? this[IntEn] | value : this[IntEn] & ~value;
            }
            else
            {
                Write(offset, value);
            }
            UpdateInterrupt();
        }

        protected const long Shorts = 0x200;
        protected const long IntEn = 0x300;
        protected const long Enable = 0x500;

        protected NrfPeripheral(IMachine machine) => Board = Board.Of(machine);

        protected Board Board { get; }

        protected uint this[long offset]
        {
            get => registers[offset / 4];
            set => registers[offset / 4] = value;
        }

        /// <summary>An event's bit in INTEN and registers like it.</summary>
        protected static uint Bit(long eventOffset) => 1u << (int)((eventOffset - FirstEvent) / 4);

        /// <summary>Runs a task, or returns false if the model lacks it.</summary>
        protected virtual bool Trigger(long task) => false;

        protected virtual uint Read(long offset) => this[offset];

        protected virtual void Write(long offset, uint value) => this[offset] = value;

        protected bool HasShort(int bit) => (this[Shorts] >> bit & 1) != 0;

        /// <summary>An alarm that a reset cancels.</summary>
        protected Alarm NewAlarm()
        {
            alarms.Add(new Alarm());
            return alarms.Last();
        }

        protected void Raise(long eventOffset)
        {
            events |= Bit(eventOffset);
            UpdateInterrupt();
            address = address ?? Board.Machine.SystemBus.GetRegistrationPoints(this).First().Range.StartAddress;
            Board.Find<Ppi>().Publish((uint)((long)address + eventOffset));
        }

        protected void Violation(string what) => Board.Violation($"{GetType().Name}: {what}");

        private const long FirstEvent = 0x100;
        private const long IntEnSet = 0x304;
        private const long IntEnClr = 0x308;

        private static bool IsEvent(long offset) => offset >= FirstEvent && offset < FirstEvent + 32 * 4;

        private void UpdateInterrupt()
        {
            var pending = (events & this[IntEn]) != 0;
            if(pending && !IRQ.IsSet)
            {
                Board.Wake();
            }
            IRQ.Set(pending);
        }

        private readonly uint[] registers = new uint[0x400];
        private readonly List<Alarm> alarms = new List<Alarm>();
        private ulong? address;
        private uint events;
    }
}
